"""The parts of Microduck that the task names, the sensors that it adds, and how kernels read them."""

from itertools import combinations
from typing import Any

import mujoco
import warp as wp

from servowarp.actuators.base import Slot
from servowarp.errors import ServowarpError
from servowarp.runtime.kernels import Reals, vector_at
from servowarp.sim.contacts.sensors import add_contact_sensor, field_offsets, frame_of
from servowarp.sim.sim import Sim

_LEG = ("hip_yaw", "hip_roll", "hip_pitch", "knee", "ankle")
JOINT_NAMES = (
    *(f"left_{joint}" for joint in _LEG),
    *("neck_pitch", "head_pitch", "head_yaw", "head_roll"),
    *(f"right_{joint}" for joint in _LEG),
)
JOINTS, HEAD_START, HEAD_JOINTS = len(JOINT_NAMES), len(_LEG), 4
TRUNK = "trunk_base"
HEAD_LINKS = ("neck", "neck_pitch", "yaw_roll_motion", "jaw_soft")
FOOT_SITES = ("left_foot", "right_foot")
FOOT_GEOMS = ("left_foot_collision", "right_foot_collision")
HULLS = ("trunk_base_self_collision", "left_leg_self_collision", "right_leg_self_collision")


@wp.struct
class SensorAddresses:
    """Addresses in `sensordata`; a vec2i has the left foot's, then the right's."""

    foot_position: wp.vec2i
    foot_velocity: wp.vec2i
    foot_force: wp.vec2i
    angular_momentum: int
    hull_pairs: wp.vec3i


def add_sensors(spec: mujoco.MjSpec) -> None:
    for kind, names in (("body", (TRUNK, *HEAD_LINKS)), ("site", FOOT_SITES), ("geom", FOOT_GEOMS + HULLS)):
        for name in names:
            if getattr(spec, kind)(name) is None:
                raise ServowarpError(f"the velocity task is for Microduck, and this robot has no {kind} {name!r}")
    sensor, kind = mujoco.mjtSensor, mujoco.mjtObj
    for site in FOOT_SITES:
        for suffix, measure in (("position", sensor.mjSENS_FRAMEPOS), ("velocity", sensor.mjSENS_FRAMELINVEL)):
            spec.add_sensor(name=f"task_{site}_{suffix}", type=measure, objtype=kind.mjOBJ_SITE, objname=site)
    spec.add_sensor(name="task_momentum", type=sensor.mjSENS_SUBTREEANGMOM, objtype=kind.mjOBJ_BODY, objname=TRUNK)
    for number, (first, second) in enumerate(combinations(HULLS, 2)):
        pair = {"objtype": kind.mjOBJ_GEOM, "objname": first, "reftype": kind.mjOBJ_GEOM, "refname": second}
        add_contact_sensor(spec, f"task_hulls_{number}", ["found"], 1, **pair)


def sensor_addresses(sim: Sim) -> Any:
    model = sim.model
    is_floating = model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE and model.jnt_bodyid[0] == model.body(TRUNK).id
    if tuple(sim.joint_names) != JOINT_NAMES or not is_floating:
        raise ServowarpError(f"the velocity task needs the trunk's free joint first, then {', '.join(JOINT_NAMES)}")
    gating = [foot.sensors[0] for foot in sim.feet.feet]
    if any(frame_of(model, sensor) != "contact" for sensor in gating):
        raise ServowarpError('the velocity task reads foot forces in the contact frame; use reduce="maxforce"')

    def address(name: str) -> int:
        return int(model.sensor(name).adr[0])

    sensors: Any = SensorAddresses()
    sensors.foot_position = wp.vec2i(*(address(f"task_{site}_position") for site in FOOT_SITES))
    sensors.foot_velocity = wp.vec2i(*(address(f"task_{site}_velocity") for site in FOOT_SITES))
    sensors.foot_force = wp.vec2i(*(int(model.sensor_adr[s]) + field_offsets(model, s)["force"] for s in gating))
    sensors.angular_momentum = address("task_momentum")
    sensors.hull_pairs = wp.vec3i(*(address(f"task_hulls_{number}") for number in range(3)))
    return sensors


@wp.func
def trunk_rotation(qpos: Reals, world: int) -> wp.quat:
    """MuJoCo puts the real part first, and Warp last."""
    return wp.normalize(wp.quat(vector_at(qpos, world, 4), float(qpos[world, 3])))


@wp.func
def projected_gravity(rotation: wp.quat) -> wp.vec3:
    return wp.quat_rotate_inv(rotation, wp.vec3(0.0, 0.0, -1.0))


@wp.func
def joint_angle(qpos: Reals, world: int, slot: Slot) -> float:
    """With backlash, the output side's."""
    angle = float(qpos[world, slot.qpos])
    if slot.backlash >= 0:
        angle += float(qpos[world, slot.backlash])
    return angle


@wp.func
def joint_speed(qvel: Reals, world: int, slot: Slot) -> float:
    speed = float(qvel[world, slot.dof])
    if slot.backlash >= 0:
        speed += float(qvel[world, slot.dof + 1])  # the gap's DOF follows the motor's
    return speed
