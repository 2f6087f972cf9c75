"""What every servo is given at the start of a physics step: delayed target, encoder, speed and supply."""

import math
from collections.abc import Sequence

import numpy as np
import warp as wp

from servowarp.actuators.base import Host, Readouts
from servowarp.actuators.battery import Battery
from servowarp.actuators.mjcf.joints import Joint
from servowarp.actuators.pipeline_kernel import MAX_DELAY_STEPS, DelayLine, PipelineArrays, step_kernel
from servowarp.errors import ServowarpError
from servowarp.ranges import Range, as_range
from servowarp.runtime.kernels import bind_worlds, records
from servowarp.runtime.random import PER_CODES, RandomStreams
from servowarp.runtime.simd import find_spans


def whole_steps(seconds: float, timestep: float) -> int:
    """The nearest number of steps; a half rounds up, whatever the floating-point noise."""
    return int(seconds / timestep + 0.5 + 1e-9)


class CommandPipeline:
    """The delay line and the battery, shared by all groups and run as one launch."""

    def __init__(
        self,
        host: Host,
        random: RandomStreams,
        addresses: np.ndarray,
        joints: Sequence[Joint],
        *,
        delays: Sequence[Range],
        keep_order: Sequence[bool],
        usual_voltages: Sequence[float | None],
        battery: Battery,
        readouts: Readouts,
        steps_per_target: int = 1,
    ) -> None:
        shape, device, timestep = (host.worlds, len(joints)), host.device, host.model.opt.timestep
        ends = np.array([[whole_steps(end, timestep) for end in (d.low, d.high)] for d in delays], dtype=object)
        if ends.max() > MAX_DELAY_STEPS:
            raise ServowarpError(
                f"a delay of {max(d.high for d in delays):g} s is past the limit of {MAX_DELAY_STEPS} physics steps; "
                "delays are in seconds"
            )
        kinds = [
            (PER_CODES[delay.per or "step"], column + 1 if delay.independent else 0, in_order, volts is not None)
            for column, (delay, in_order, volts) in enumerate(zip(delays, keep_order, usual_voltages, strict=True))
        ]
        spans = find_spans(range(len(joints)), kinds)
        lines = records(DelayLine, len(spans))
        lines[:] = [(span, *kinds[span["item"]]) for span in spans]

        self.targets, self.command, self.position, self.velocity = (
            wp.zeros(shape, dtype=host.real, device=device) for _ in range(4)
        )
        self.opening_sag = wp.zeros(shape, dtype=host.real, device=device)
        """rad from an episode's first position to the target that was held before it. The replay of a log sets it."""
        self.delay_steps = wp.array(np.tile(ends.astype(np.int32), (host.worlds, 1, 1)), wp.vec2i, device=device)
        if battery.curve:  # `Discharge` then writes it at every step
            span, factor = as_range(battery.open_circuit(0.0).high), [1.0] * len(joints)
        elif battery.voltage is None:
            span, factor = as_range(1.0), [volts or 0.0 for volts in usual_voltages]
            if any(0 < volts < battery.min_voltage for volts in factor):
                raise ServowarpError("battery.min_voltage is above the servo's usual voltage; set battery.voltage")
        else:
            span, factor = as_range(battery.voltage, "world"), [1.0] * len(joints)
        self.open_circuit = random.draw("voltage", span, range(len(joints)), factor)
        self.drop_gain = random.draw("drop_gain", as_range(battery.drop_gain, "world"), [0])
        self.resistance = random.draw("resistance", as_range(battery.resistance, "world"), [0])
        depth = 1 << int(ends.max()).bit_length()
        self.longest_delay = depth - 1
        """In physics steps: what the history of targets has room for."""
        self.clipped_steps = wp.zeros(shape, dtype=wp.int32, device=device)
        """How often `ctrlrange` has clipped the target. An episode's first step clears it."""
        self.bad_targets = wp.zeros(shape, dtype=wp.int32, device=device)
        """1 where a target was NaN or infinite, and the last one was held. That step clears it too."""
        lowest, highest = np.array([joint.target_range for joint in joints]).T
        arrays = PipelineArrays.pack(
            host.real,
            device,
            counters=random.counters,
            lines=lines,
            qpos_at=addresses["qpos"],
            backlash_at=addresses["backlash"],
            dofs=addresses["dof"],
            qpos=host.data("qpos"),
            qvel=host.data("qvel"),
            targets=self.targets,
            steps_per_target=math.gcd(steps_per_target, 1024),
            opening_sag=self.opening_sag,
            lowest_target=lowest,
            highest_target=highest,
            delay_steps=self.delay_steps,
            lags=wp.zeros(shape, dtype=wp.int32, device=device),
            clipped_steps=self.clipped_steps,
            bad_targets=self.bad_targets,
            history=wp.zeros((host.worlds, depth, len(joints)), dtype=host.real, device=device),
            open_circuit=self.open_circuit,
            drop_gain=self.drop_gain,
            resistance=self.resistance,
            min_voltage=battery.min_voltage,
            torque=readouts.torque,
            duty=readouts.duty,
            current=readouts.current,
            command=self.command,
            position=self.position,
            velocity=self.velocity,
            voltage=readouts.voltage,
        )
        self.step = bind_worlds(step_kernel(host.real), (host.worlds,), arrays, device=device, threads=host.threads)
