"""The cycle of a pick, from a phase of 0 to 1: descend, hold, rise and rest. And the load on the beak."""

from typing import Any

import mujoco
import warp as wp

from servowarp.envs.parts.anatomy import Anatomy
from servowarp.envs.terms.base import Term
from servowarp.envs.terms.floor import add_floor_sensors, add_head_sensor
from servowarp.envs.terms.robot import OBJECT, SENSOR, Robot, add_site_sensor
from servowarp.envs.terms.state import State, age, control_period
from servowarp.runtime.kernels import Reals, Struct, func, vector_at
from servowarp.runtime.random import PER_EPISODE, stream_id, stream_key, uniform

PERIOD = 4.0  # s
DESCENDED, HELD, RISEN = 0.375, 0.425, 0.8  # the phases at which each part ends
_LOADED = 0.475
_CYCLE = stream_id("pick cycle")


def beak_body(anatomy: Anatomy) -> Any:
    model = anatomy.scene.model
    return model.body(model.site(anatomy.parts.beak).bodyid[0])


def add_sensors(spec: mujoco.MjSpec, anatomy: Anatomy) -> None:
    beak, centre = str(anatomy.parts.beak), {"objtype": OBJECT.mjOBJ_BODY, "objname": beak_body(anatomy).name}
    add_site_sensor(spec, "beak_position", SENSOR.mjSENS_FRAMEPOS, beak)
    add_site_sensor(spec, "beak_direction", SENSOR.mjSENS_FRAMEXAXIS, beak)
    spec.add_sensor(name="task_head_centre", type=SENSOR.mjSENS_FRAMEPOS, **centre)
    for number, site in enumerate(anatomy.foot_sites):
        add_site_sensor(spec, f"sole_normal_{number}", SENSOR.mjSENS_FRAMEZAXIS, site)
    add_floor_sensors(spec, anatomy)
    add_head_sensor(spec, anatomy)


@func
def _phase_at(state: State, world: int, steps: int) -> float:
    start = uniform(stream_key(state.counters, world, _CYCLE, PER_EPISODE), 0)
    return wp.frac(start + float(steps) * control_period(state) / PERIOD)


@func
def phase(state: State, world: int) -> float:
    """For a reward: as the policy saw it when it chose this step's action."""
    return _phase_at(state, world, age(state, world) - 1)


@func
def up(state: State, world: int) -> float:
    return wp.clamp((phase(state, world) - HELD) / (RISEN - HELD), 0.0, 1.0)


@func
def down(state: State, world: int) -> float:
    return wp.min(phase(state, world) / DESCENDED, 1.0 - up(state, world))


@func
def command(state: State, world: int) -> None:
    angle = wp.tau * _phase_at(state, world, age(state, world))
    state.commands[world, 0] = wp.cos(angle)
    state.commands[world, 1] = wp.sin(angle)


class Load(Struct):
    mass: wp.vec2
    gravity: wp.vec3
    beak: int  # addresses in `sensordata`
    centre: int
    first: int  # of the body's six values in `applied`
    applied: Reals


@func
def _load(state: State, own: Load, world: int) -> None:
    mass = wp.lerp(own.mass[0], own.mass[1], uniform(stream_key(state.counters, world, _CYCLE, PER_EPISODE), 1))
    share = wp.clamp((_phase_at(state, world, age(state, world)) - HELD) / (_LOADED - HELD), 0.0, 1.0)
    force, applied = share * mass * own.gravity, own.applied
    arm = vector_at(state.sensordata, world, own.beak) - vector_at(state.sensordata, world, own.centre)
    torque = wp.cross(arm, force)
    for axis in range(3):
        applied[world, own.first + axis] = applied.dtype(force[axis])
        applied[world, own.first + 3 + axis] = applied.dtype(torque[axis])


def load(robot: Robot, mass: tuple[float, float]) -> Term:
    """Its weight, with no inertia. It grows as the rise begins, and is let go when the cycle ends."""
    sim = robot.sim
    own = Load.pack(
        sim.qpos.dtype,
        sim.device,
        mass=wp.vec2(*mass),
        gravity=wp.vec3(*sim.model.opt.gravity),
        beak=robot.sensor("beak_position"),
        centre=robot.sensor("head_centre"),
        first=6 * beak_body(robot.anatomy).id,
        applied=sim.data("xfrc_applied"),
    )
    return Term(_load, own)
