"""For tasks in which more than the feet meet the floor: what they need of the robot, and sensors of its force."""

from collections.abc import Sequence

import mujoco

from servowarp.envs.parts.anatomy import Anatomy
from servowarp.envs.terms.robot import OBJECT
from servowarp.errors import ServowarpError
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
