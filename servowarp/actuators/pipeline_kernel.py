"""The kernel that reads the encoders, delays the targets and sags the battery."""

from typing import Any

import warp as wp

from servowarp.runtime.kernels import (
    Arguments,
    Ints,
    Ints1D,
    Real,
    Reals,
    Reals1D,
    Reals3D,
    clip,
    kernel,
    non_negative,
)
from servowarp.runtime.random import Counters, stream_id, stream_key, uniform
from servowarp.runtime.simd import Run, over_run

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
    angle = on.qpos[world, non_negative(on.qpos_at[column])]
    gap = on.backlash_at[column]
    return wp.where(gap < 0, angle, angle + on.qpos[world, wp.max(gap, 0)])


@wp.func
def _signals(on: Any, world: int, joint: int, column: int, turn: Turn) -> None:
    on.position[world, column] = _encoder(on, world, column)
    on.velocity[world, column] = on.qvel[world, non_negative(on.dofs[column])]

    ring = non_negative(on.history.shape[1] - 1)  # the depth is a power of two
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
        column = non_negative(line.run.column)
        end = wp.where(line.powered != 0, column + line.run.length, 0)
        while column < end:  # Warp's `range` would take more instructions than the sum does
            if resistance > zero:
                load += on.duty[world, column] * on.current[world, column]
            else:
                load += wp.abs(on.torque[world, column])
            column += 1
    return wp.where(resistance > zero, resistance, on.drop_gain[world, 0]) * wp.max(load, zero)


@kernel
def feed(first_world: int, on: Wiring) -> None:
    """With a lag of 2, the target given before step 0 reaches the servo at step 2.

    Until then the servo holds the position that it started the episode in.
    """
    world = non_negative(first_world + wp.tid())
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
