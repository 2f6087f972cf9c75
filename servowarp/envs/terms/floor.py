"""For tasks in which more than the feet meet the floor: what they need of the robot, and sensors of its force."""

from collections.abc import Sequence

import mujoco
import warp as wp

from servowarp.envs.parts.anatomy import Anatomy
from servowarp.envs.terms.base import Term, struct
from servowarp.envs.terms.robot import OBJECT, Robot
from servowarp.envs.terms.state import State
from servowarp.errors import ServowarpError
from servowarp.runtime.kernels import func, vector_at
from servowarp.sim.contacts.feet import floor_geoms
from servowarp.sim.contacts.sensors import add_net_force_sensor

GROUND_ROBOT = "microduck_ground"


def require(anatomy: Anatomy, task: str, parts: Sequence[str]) -> None:
    lacking = [f"parts.{name}" for name in parts if getattr(anatomy.parts, name) is None]
    if lacking:
        raise ServowarpError(f"{task} needs {', '.join(lacking)}, which the MJCF does not tell; see docs/tasks.md")


def require_collider(anatomy: Anatomy, task: str, body: int) -> None:
    if not anatomy.touches_floor(body):
        raise ServowarpError(
            f"in {task} the body {anatomy.scene.model.body(body).name!r} would pass through the floor; give it a geom "
            f"that collides, or for Microduck use the robot {GROUND_ROBOT!r}"
        )


def add_floor_sensor(spec: mujoco.MjSpec, anatomy: Anatomy, name: str, body: str) -> None:
    """The net force from the floor on a body and all beyond it, in the world's frame."""
    model = anatomy.scene.model
    floor = model.body(model.geom_bodyid[floor_geoms(model, anatomy.scene.root)[0]]).name
    pair = {"objtype": OBJECT.mjOBJ_BODY, "objname": floor, "reftype": OBJECT.mjOBJ_XBODY, "refname": body}
    add_net_force_sensor(spec, f"task_{name}", **pair)


def add_floor_sensors(spec: mujoco.MjSpec, anatomy: Anatomy) -> None:
    """On each foot."""
    for number, foot in enumerate(anatomy.feet):
        add_floor_sensor(spec, anatomy, f"floor_force_{number}", anatomy.scene.model.body(foot.body).name)


def add_head_sensor(spec: mujoco.MjSpec, anatomy: Anatomy) -> None:
    add_floor_sensor(spec, anatomy, "head_force", (anatomy.parts.head_links or ())[0])


@wp.struct
class HeadForce:
    address: int  # in `sensordata`
    free: float  # N


@func
def _head_on_floor(state: State, own: HeadForce, world: int) -> float:
    return wp.max(wp.length(vector_at(state.sensordata, world, own.address)) - own.free, 0.0)


def head_on_floor(robot: Robot, free: float) -> Term:
    """The floor's force on the head, beyond `free` N."""
    return Term(_head_on_floor, struct(HeadForce, address=robot.sensor("head_force"), free=free))
