"""The parts of the bundled robots. They also serve a user's copy of one, which has the same names."""

from collections.abc import Iterator
from functools import cache

import mujoco

from servowarp.envs.parts.settings import Parts
from servowarp.files import DATA, read_table


@cache
def bundled_parts(robot: str = "microduck") -> Parts:
    return Parts(**read_table(DATA / "parts" / f"{robot}.toml"))


def named_elements(parts: Parts) -> Iterator[tuple[str, str]]:
    """The kind and name of each element that must exist. Patterns are checked where they are matched."""
    kinds = {
        "body": (parts.trunk, *(parts.head_links or ())),
        "site": (parts.beak, *(parts.foot_sites or ())),
        "geom": parts.hulls or (),
        "joint": parts.head or (),
    }
    return ((kind, name) for kind, names in kinds.items() for name in names if name)


def has_element(model: mujoco.MjModel, kind: str, name: str) -> bool:
    return bool(mujoco.mj_name2id(model, getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}"), name) >= 0)


def is_microduck(model: mujoco.MjModel) -> bool:
    duck = bundled_parts()
    needed = [
        *named_elements(duck.replace(beak=None)),
        *(("joint", name) for name in duck.joints or ()),
        *(("geom", name) for name in duck.feet or ()),
    ]
    return all(has_element(model, kind, name) for kind, name in needed)


def with_known(given: Parts, model: mujoco.MjModel) -> Parts:
    """What the user gives, over what is known of the robot."""
    if not is_microduck(model):
        return given
    known = bundled_parts()
    if not has_element(model, "site", str(known.beak)):
        known = known.replace(beak=None)
    if given.feet:
        known = known.replace(foot_sites=None)
    return known.replace(**given.model_dump(exclude_defaults=True))
