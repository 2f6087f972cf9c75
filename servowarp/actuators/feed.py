"""What every servo is fed at the start of a physics step: delayed target, encoder, speed and supply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import warp as wp

from servowarp.actuators.base import Host, Readouts, Slot
from servowarp.actuators.battery import Battery
from servowarp.actuators.dice import PER_CODES, Counters, Dice, stream_id, stream_key, uniform
from servowarp.actuators.joints import Joint
from servowarp.actuators.kernels import Ints, Real, Reals, Reals3D, bind_worlds, kernel, natural, records
from servowarp.actuators.ranges import Range, as_range
from servowarp.errors import ServowarpError

MAX_DELAY_STEPS = 500
_DELAY_STREAM = stream_id("delay")


@wp.struct
class Line:
    """How one joint is fed."""

    slot: Slot
    per: int
    draw_index: int  # 0 for all joints that share the world's draw, as servos on one bus do
    keep_order: int
    powered: int


Lines: Any = wp.array(dtype=Line)
StepRanges: Any = wp.array2d(dtype=wp.vec2i)


@kernel
def _feed(
    first_world: int,
    counters: Counters,
    lines: Lines,
    # The robot:
    qpos: Reals,
    qvel: Reals,
    # Commands:
    targets: Reals,
    target_range: Reals,
    delay_steps: StepRanges,
    lags: Ints,
    history: Reals3D,
    # Battery:
    open_circuit: Reals,
    drop_gain: Reals,
    resistance: Reals,
    min_voltage: Real,
    torque: Reals,
    duty: Reals,
    current: Reals,
    # Out:
    command: Reals,
    position: Reals,
    velocity: Reals,
    voltage: Reals,
) -> None:
    """With a lag of 2, the target given before step 0 reaches the servo at step 2.

    Until then the servo holds the position that it started the episode in.
    """
    world = natural(first_world + wp.tid())
    step = counters.step[world]
    ring = natural(history.shape[1] - 1)  # the depth is a power of two
    zero = type(min_voltage)(0.0)
    total_torque = type(min_voltage)(0.0)
    battery_current = type(min_voltage)(0.0)
    sags_by_current = resistance[world, 0] > zero  # a battery has one kind of sag
    drawn_for = int(-1)
    draw = float(0.0)

    for column in range(lines.shape[0]):
        line = lines[column]
        angle = qpos[world, natural(line.slot.qpos)]
        if line.slot.backlash >= 0:
            angle += qpos[world, line.slot.backlash]
        position[world, column] = angle
        velocity[world, column] = qvel[world, natural(line.slot.dof)]
        if step == 0:
            for age in range(ring + 1):
                history[world, age, column] = angle
        target = wp.clamp(targets[world, column], target_range[column, 0], target_range[column, 1])
        history[world, step & ring, column] = target

        ends = delay_steps[world, column]
        lag = ends[0]
        if ends[1] > lag:
            if drawn_for != 4 * line.draw_index + line.per:  # neighbours mostly share a draw: hash once
                drawn_for = 4 * line.draw_index + line.per
                draw = uniform(stream_key(counters, world, _DELAY_STREAM, line.per), line.draw_index)
            lag = wp.min(lag + int(draw * float(ends[1] - lag + 1)), ends[1])
            if line.keep_order != 0:
                if step > 0:
                    lag = wp.min(lag, lags[world, column] + 1)
                lags[world, column] = lag
        command[world, column] = history[world, (step - lag) & ring, column]

        if line.powered != 0 and step > 0:
            if sags_by_current:
                battery_current += duty[world, column] * current[world, column]
            else:
                total_torque += wp.abs(torque[world, column])

    drop = drop_gain[world, 0] * total_torque + resistance[world, 0] * wp.max(battery_current, zero)
    for column in range(lines.shape[0]):
        if lines[column].powered != 0:
            voltage[world, column] = wp.max(open_circuit[world, column] - drop, min_voltage)
    counters.step[world] = step + 1


def whole_steps(seconds: float, timestep: float) -> int:
    """The nearest number of steps; a half rounds up, whatever the floating-point noise."""
    return int(seconds / timestep + 0.5 + 1e-9)


class Feed:
    """The delay line and the battery, shared by all groups and run as one launch."""

    def __init__(
        self,
        host: Host,
        dice: Dice,
        addresses: np.ndarray,
        joints: Sequence[Joint],
        *,
        delays: Sequence[Range],
        keep_order: Sequence[bool],
        usual_voltages: Sequence[float | None],
        battery: Battery,
        readouts: Readouts,
    ) -> None:
        shape, device, timestep = (host.worlds, len(joints)), host.device, host.model.opt.timestep
        ends = np.array([[whole_steps(end, timestep) for end in (d.low, d.high)] for d in delays], dtype=object)
        if ends.max() > MAX_DELAY_STEPS:
            raise ServowarpError(
                f"a delay of {max(d.high for d in delays):g} s is past the limit of {MAX_DELAY_STEPS} physics steps; "
                "delays are in seconds"
            )
        lines = records(Line, len(joints))
        lines["slot"] = addresses
        lines["per"] = [PER_CODES[delay.per or "step"] for delay in delays]
        lines["draw_index"] = [column + 1 if delay.independent else 0 for column, delay in enumerate(delays)]
        lines["keep_order"] = keep_order
        lines["powered"] = [volts is not None for volts in usual_voltages]

        self.targets, self.command, self.position, self.velocity = (
            wp.zeros(shape, dtype=host.real, device=device) for _ in range(4)
        )
        self.delay_steps = wp.array(np.tile(ends.astype(np.int32), (host.worlds, 1, 1)), wp.vec2i, device=device)
        if battery.voltage is None:
            span, factor = as_range(1.0), [volts or 0.0 for volts in usual_voltages]
            if any(0 < volts < battery.min_voltage for volts in factor):
                raise ServowarpError("battery.min_voltage is above the servo's usual voltage; set battery.voltage")
        else:
            span, factor = as_range(battery.voltage, "world"), [1.0] * len(joints)
        self.open_circuit = dice.draw("voltage", span, range(len(joints)), factor)
        depth = 1 << int(ends.max()).bit_length()
        self.step = bind_worlds(
            _feed,
            (host.worlds,),
            dice.counters,
            wp.array(lines, dtype=Line, device=device),
            host.data("qpos"),
            host.data("qvel"),
            self.targets,
            wp.array([joint.target_range for joint in joints], dtype=host.real, device=device),
            self.delay_steps,
            wp.zeros(shape, dtype=wp.int32, device=device),
            wp.zeros((host.worlds, depth, len(joints)), dtype=host.real, device=device),
            self.open_circuit,
            dice.draw("drop_gain", as_range(battery.drop_gain, "world"), [0]),
            dice.draw("resistance", as_range(battery.resistance, "world"), [0]),
            host.real(battery.min_voltage),
            readouts.torque,
            readouts.duty,
            readouts.current,
            self.command,
            self.position,
            self.velocity,
            readouts.voltage,
            device=device,
            threads=host.threads,
        )
