"""The kernel that reads the encoders, delays the targets and sags the battery."""

from functools import cache
from typing import Any

import warp as wp

from servowarp.law import battery
from servowarp.runtime.kernels import (
    Ints,
    Ints1D,
    Real,
    Reals,
    Reals1D,
    Reals3D,
    Struct,
    clip,
    func,
    is_finite,
    kernel_in,
    non_negative,
)
from servowarp.runtime.prefetch import prefetcher
from servowarp.runtime.random import Counters, stream_id, stream_key, uniform
from servowarp.runtime.simd import Span, vectorised

MAX_DELAY_STEPS = 500
_DELAY_STREAM = stream_id("delay")


@wp.struct
class DelayLine:
    """Neighbouring joints whose targets are delayed by the same rule."""

    span: Span
    per: int
    draw_index: int  # 0 for all joints that share the world's draw, as servos on one bus do
    keep_order: int
    powered: int


@wp.struct
class DelayDraw:
    """What a line's joints share in one step."""

    step: int
    fraction: float  # of the way from the least lag to the most
    most_growth: int  # of the lag, since the last step


DelayLines: Any = wp.array(dtype=DelayLine)
StepRanges: Any = wp.array2d(dtype=wp.vec2i)


class PipelineArrays(Struct):
    counters: Counters
    lines: DelayLines
    # The robot:
    qpos_at: Ints1D
    backlash_at: Ints1D
    dofs: Ints1D
    qpos: Reals
    qvel: Reals
    # Commands:
    targets: Reals
    opening_sag: Reals
    lowest_target: Reals1D
    highest_target: Reals1D
    delay_steps: StepRanges
    lags: Ints
    clipped_steps: Ints
    bad_targets: Ints
    steps_per_target: int  # a power of two: they are counted once for all of these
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


@func
def is_clipped(target: Real, lowest: Real, highest: Real) -> bool:
    """By more than float32 rounds a target that is at the limit."""
    return wp.abs(target - clip(target, lowest, highest)) > type(target)(1e-6)


@func
def _encoder(on: PipelineArrays, world: int, column: int) -> Real:
    angle = on.qpos[world, non_negative(on.qpos_at[column])]
    gap = on.backlash_at[column]
    return wp.where(gap < 0, angle, angle + on.qpos[world, wp.max(gap, 0)])


@func
def _send_signals(on: PipelineArrays, world: int, joint: int, column: int, draw: DelayDraw) -> None:
    on.position[world, column] = _encoder(on, world, column)
    on.velocity[world, column] = on.qvel[world, non_negative(on.dofs[column])]

    ring = non_negative(on.history.shape[1] - 1)  # the depth is a power of two
    given = on.targets[world, column]
    held = on.history[world, (draw.step - 1) & ring, column]
    target = wp.where(is_finite(wp.abs(given)), clip(given, on.lowest_target[column], on.highest_target[column]), held)
    on.history[world, draw.step & ring, column] = target
    ends = on.delay_steps[world, column]
    lag = wp.min(ends[0] + int(draw.fraction * float(ends[1] - ends[0] + 1)), ends[1])
    lag = wp.min(lag, on.lags[world, column] + draw.most_growth)
    on.lags[world, column] = lag
    on.command[world, column] = on.history[world, (draw.step - lag) & ring, column]


@func
def _count_clipped(on: PipelineArrays, world: int, joint: int, column: int, steps: int) -> None:
    clipped = is_clipped(on.targets[world, column], on.lowest_target[column], on.highest_target[column])
    on.clipped_steps[world, column] = on.clipped_steps[world, column] + wp.where(clipped, steps, 0)
    is_sound = is_finite(wp.abs(on.targets[world, column]))
    on.bad_targets[world, column] = on.bad_targets[world, column] | wp.where(is_sound, 0, 1)


@func
def _supply(on: PipelineArrays, world: int, joint: int, column: int, drop: Real) -> None:
    last = on.voltage[world, column]
    on.voltage[world, column] = battery.supply_voltage(on.open_circuit[world, column], drop, on.min_voltage, last)


@func
def _voltage_drop(on: PipelineArrays, world: int) -> Real:
    resistance = on.resistance[world, 0]
    load = type(resistance)(0.0)
    for index in range(on.lines.shape[0]):
        line = on.lines[index]
        column = non_negative(line.span.column)
        end = wp.where(line.powered != 0, column + line.span.length, 0)
        while column < end:  # Warp's `range` would take more instructions than the sum does
            torque, duty, current = on.torque[world, column], on.duty[world, column], on.current[world, column]
            load += battery.servo_load(resistance, torque, duty, current)
            column += 1
    return battery.voltage_drop(resistance, on.drop_gain[world, 0], load)


@cache
def step_kernel(real: Any) -> wp.Kernel:
    """With a lag of 2, the target given before step 0 reaches the servo at step 2.

    Until then the servo holds the position that it started the episode in, plus its `opening_sag`.
    """
    send_signals, supply = vectorised(PipelineArrays, _send_signals), vectorised(PipelineArrays, _supply)
    count_clipped = vectorised(PipelineArrays, _count_clipped)
    prefetch = prefetcher("qpos", "qvel", "history")

    @kernel_in(real)
    def step_pipeline(first_world: int, on: PipelineArrays) -> None:
        world = non_negative(first_world + wp.tid())
        prefetch(on, world)
        step = on.counters.step[world]
        drop = on.qpos.dtype(0.0)
        if step > 0:
            drop = _voltage_drop(on, world)
        else:
            for column in range(on.dofs.shape[0]):
                on.clipped_steps[world, column] = 0
                on.bad_targets[world, column] = 0
                held = _encoder(on, world, column) + on.opening_sag[world, column]
                for age in range(on.history.shape[1]):
                    on.history[world, age, column] = held

        for index in range(on.lines.shape[0]):
            line = on.lines[index]
            fraction = uniform(stream_key(on.counters, world, _DELAY_STREAM, line.per), line.draw_index)
            most_growth = wp.where(line.keep_order != 0 and step > 0, 1, MAX_DELAY_STEPS)
            send_signals(on, world, line.span, DelayDraw(step, fraction, most_growth))  # type: ignore[call-arg]
            if step & (on.steps_per_target - 1) == 0:
                count_clipped(on, world, line.span, on.steps_per_target)
            if line.powered != 0:
                supply(on, world, line.span, drop)
        on.counters.step[world] = step + 1

    return step_pipeline
