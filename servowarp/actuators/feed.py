"""What every servo is fed at the start of a physics step: delayed target, encoder, speed and supply."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import warp as wp

from servowarp.actuators.base import Host, Readouts
from servowarp.actuators.battery import Battery
from servowarp.actuators.dice import PER_CODES, Counters, Dice, stream_id, stream_key, uniform
from servowarp.actuators.joints import Joint
from servowarp.actuators.kernels import (
    Arguments,
    Ints,
    Ints1D,
    Real,
    Reals,
    Reals1D,
    Reals3D,
    bind_worlds,
    clip,
    kernel,
    natural,
    records,
)
from servowarp.actuators.ranges import Range, as_range
from servowarp.actuators.runs import Run, find_runs, over_run
from servowarp.errors import ServowarpError

MAX_DELAY_STEPS = 500
_DELAY_STREAM = stream_id("delay")


@wp.struct
class Line:
    """How a run of joints is fed."""

    run: Run
    per: int
    draw_index: int  # 0 for all joints that share the world's draw, as servos on one bus do
    keep_order: int
    powered: int


@wp.struct
class Turn:
    """What a line's joints share in one step."""

    step: int
    draw: float
    most_growth: int  # of the lag, since the last step


Lines: Any = wp.array(dtype=Line)
StepRanges: Any = wp.array2d(dtype=wp.vec2i)


class Wiring(Arguments):
    counters: Counters
    lines: Lines
    # The robot:
    qpos_at: Ints1D
    backlash_at: Ints1D
    dofs: Ints1D
    qpos: Reals
    qvel: Reals
    # Commands:
    targets: Reals
    lowest_target: Reals1D
    highest_target: Reals1D
    delay_steps: StepRanges
    lags: Ints
    history: Reals3D
    # Battery:
    open_circuit: Reals
    drop_gain: Reals
    resistance: Reals
    min_voltage: Real
    torque: Reals
    duty: Reals
    current: Reals
    # Out:
    command: Reals
    position: Reals
    velocity: Reals
    voltage: Reals


@wp.func
def _encoder(on: Any, world: int, column: int) -> Real:
    angle = on.qpos[world, natural(on.qpos_at[column])]
    gap = on.backlash_at[column]
    return wp.where(gap < 0, angle, angle + on.qpos[world, wp.max(gap, 0)])


@wp.func
def _signals(on: Any, world: int, joint: int, column: int, turn: Turn) -> None:
    on.position[world, column] = _encoder(on, world, column)
    on.velocity[world, column] = on.qvel[world, natural(on.dofs[column])]

    ring = natural(on.history.shape[1] - 1)  # the depth is a power of two
    target = clip(on.targets[world, column], on.lowest_target[column], on.highest_target[column])
    on.history[world, turn.step & ring, column] = target
    ends = on.delay_steps[world, column]
    lag = wp.min(ends[0] + int(turn.draw * float(ends[1] - ends[0] + 1)), ends[1])
    lag = wp.min(lag, on.lags[world, column] + turn.most_growth)
    on.lags[world, column] = lag
    on.command[world, column] = on.history[world, (turn.step - lag) & ring, column]


@wp.func
def _supply(on: Any, world: int, joint: int, column: int, drop: Real) -> None:
    on.voltage[world, column] = wp.max(on.open_circuit[world, column] - drop, on.min_voltage)


_send_signals = over_run(Wiring, _signals)
_supply_servos = over_run(Wiring, _supply)


@wp.func
def _voltage_drop(on: Any, world: int) -> Real:
    """Under the last step's load. A battery has one kind of sag."""
    resistance = on.resistance[world, 0]
    zero = type(resistance)(0.0)
    load = type(resistance)(0.0)
    for index in range(on.lines.shape[0]):
        line = on.lines[index]
        column = natural(line.run.column)
        end = wp.where(line.powered != 0, column + line.run.length, 0)
        while column < end:  # Warp's `range` would take more instructions than the sum does
            if resistance > zero:
                load += on.duty[world, column] * on.current[world, column]
            else:
                load += wp.abs(on.torque[world, column])
            column += 1
    return wp.where(resistance > zero, resistance, on.drop_gain[world, 0]) * wp.max(load, zero)


@kernel
def _feed(first_world: int, on: Wiring) -> None:
    """With a lag of 2, the target given before step 0 reaches the servo at step 2.

    Until then the servo holds the position that it started the episode in.
    """
    world = natural(first_world + wp.tid())
    step = on.counters.step[world]
    drop = on.qpos.dtype(0.0)
    if step > 0:
        drop = _voltage_drop(on, world)
    else:
        for column in range(on.dofs.shape[0]):
            angle = _encoder(on, world, column)
            for age in range(on.history.shape[1]):
                on.history[world, age, column] = angle

    for index in range(on.lines.shape[0]):
        line = on.lines[index]
        draw = uniform(stream_key(on.counters, world, _DELAY_STREAM, line.per), line.draw_index)
        most_growth = wp.where(line.keep_order != 0 and step > 0, 1, MAX_DELAY_STEPS)
        _send_signals(on, world, line.run, Turn(step, draw, most_growth))  # type: ignore[call-arg]
        if line.powered != 0:
            _supply_servos(on, world, line.run, drop)
    on.counters.step[world] = step + 1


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
        kinds = [
            (PER_CODES[delay.per or "step"], column + 1 if delay.independent else 0, in_order, volts is not None)
            for column, (delay, in_order, volts) in enumerate(zip(delays, keep_order, usual_voltages, strict=True))
        ]
        runs = find_runs(range(len(joints)), kinds)
        lines = records(Line, len(runs))
        lines[:] = [(run, *kinds[run["joint"]]) for run in runs]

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
        lowest, highest = np.array([joint.target_range for joint in joints]).T
        table = partial(wp.array, device=device)
        wiring = Wiring.pack(
            host.real,
            counters=dice.counters,
            lines=table(lines, Line),
            qpos_at=table(addresses["qpos"], wp.int32),
            backlash_at=table(addresses["backlash"], wp.int32),
            dofs=table(addresses["dof"], wp.int32),
            qpos=host.data("qpos"),
            qvel=host.data("qvel"),
            targets=self.targets,
            lowest_target=table(lowest, host.real),
            highest_target=table(highest, host.real),
            delay_steps=self.delay_steps,
            lags=wp.zeros(shape, dtype=wp.int32, device=device),
            history=wp.zeros((host.worlds, depth, len(joints)), dtype=host.real, device=device),
            open_circuit=self.open_circuit,
            drop_gain=dice.draw("drop_gain", as_range(battery.drop_gain, "world"), [0]),
            resistance=dice.draw("resistance", as_range(battery.resistance, "world"), [0]),
            min_voltage=battery.min_voltage,
            torque=readouts.torque,
            duty=readouts.duty,
            current=readouts.current,
            command=self.command,
            position=self.position,
            velocity=self.velocity,
            voltage=readouts.voltage,
        )
        self.step = bind_worlds(_feed, (host.worlds,), wiring, device=device, threads=host.threads)
