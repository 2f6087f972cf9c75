"""Loading an MJCF, and finding the robot and its start pose in it."""

from pathlib import Path

import mujoco

from servowarp.errors import ServowarpError, suggest
from servowarp.files import DATA, require_utf8

BUNDLED_ROBOTS = {"microduck": "microduck", "microduck_ground": "microduck"}
"""Each model, with the robot whose presets it takes."""
MAX_MJCF_BYTES = 64 * 2**20


def load_spec(robot: str | Path) -> mujoco.MjSpec:
    path = DATA / f"{robot}.xml" if robot in BUNDLED_ROBOTS else Path(robot)
    if not path.is_file():
        hint = "give the path of an MJCF file" if path.suffix else suggest(path.name, BUNDLED_ROBOTS)
        raise ServowarpError(f"no such robot file; {hint}")
    if path.stat().st_size > MAX_MJCF_BYTES:
        raise ServowarpError(f"larger than the limit of {MAX_MJCF_BYTES // 2**20} MiB")
    if path.read_bytes()[:2] in (b"\xff\xfe", b"\xfe\xff"):
        raise ServowarpError("MuJoCo cannot read UTF-16; save the file as UTF-8")
    require_utf8(path, "MuJoCo")
    try:
        return mujoco.MjSpec.from_file(str(path))
    except ValueError as error:
        if "find decoder" in str(error) and path.suffix != ".xml":
            raise ServowarpError("MuJoCo goes by a file's name; rename it to end in .xml, in lower case") from None
        raise ServowarpError(f"MuJoCo cannot read it: {' '.join(str(error).split())}") from None


def find_keyframe(model: mujoco.MjModel, name: str | None) -> int | None:
    """The keyframe's index, or None for the model's default pose."""
    names = [model.key(index).name for index in range(model.nkey)]
    if name is None:
        return next((i for i, known in enumerate(names) if known.lower() == "home"), 0 if names else None)
    if name in names:
        return names.index(name)
    if name == "default":
        return None
    raise ServowarpError(f"there is no keyframe {name!r}; {suggest(name, [*filter(None, names), 'default'])}")


def start_state(model: mujoco.MjModel, keyframe: str | None) -> mujoco.MjData:
    """The state after a reset, with its kinematics."""
    data, index = mujoco.MjData(model), find_keyframe(model, keyframe)
    if index is not None:
        mujoco.mj_resetDataKeyframe(model, data, index)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def root_body(model: mujoco.MjModel, joint: str) -> int:
    """The trunk of the robot that holds this joint. The scene may have other free bodies."""
    body = int(model.jnt_bodyid[model.joint(joint).id])
    return int(model.body_rootid[body])


def free_joint(model: mujoco.MjModel, body: int) -> int | None:
    """The body's free joint, or None for a fixed base."""
    joint = int(model.body_jntadr[body])
    return joint if joint >= 0 and model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE else None


def set_integration(spec: mujoco.MjSpec, timestep: float | None, integrator: str | None) -> None:
    """None keeps the XML's own."""
    spec.option.timestep = timestep or spec.option.timestep
    if integrator:
        spec.option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{integrator.upper()}")
