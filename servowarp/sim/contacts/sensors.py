"""Reading MuJoCo's contact sensors by the fields that they declare, never by a fixed column number."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import warp as wp

from servowarp.actuators.base import Host
from servowarp.runtime.kernels import Reals, bind, kernel, records, vector_at

GATES = ("normal", "found", "magnitude", "third_column")
"""The signals, in order. The last is the published mistake, kept so that its cost can be measured."""

_FIELD_SIZES = {"found": 1, "force": 3, "torque": 3, "dist": 1, "pos": 3, "normal": 3, "tangent": 3}
_FIELD_SIZES |= {"linvel": 3, "angvel": 3}
_MAXFORCE, _NETFORCE = 2, 3


@wp.struct
class ContactFields:
    """Addresses in `sensordata`; -1 where the sensor has no such field."""

    found: int
    force: int
    slots: int
    stride: int
    surface_normal: int  # for a sensor that reports in the world frame


ContactFieldsArray: Any = wp.array(dtype=ContactFields)
Signals: Any = wp.array3d(dtype=wp.float32)


def field_offsets(model: mujoco.MjModel, sensor: int) -> dict[str, int]:
    offsets, offset = {}, 0
    for bit, (name, size) in enumerate(_FIELD_SIZES.items()):
        if model.sensor_intprm[sensor, 0] >> bit & 1:
            offsets[name], offset = offset, offset + size
    return offsets


def frame_of(model: mujoco.MjModel, sensor: int) -> str:
    return "world" if model.sensor_intprm[sensor, 1] == _NETFORCE else "contact"


def add_contact_sensor(spec: mujoco.MjSpec, name: str, fields: Sequence[str], slots: int, **matching: Any) -> None:
    bits = sum(1 << list(_FIELD_SIZES).index(field) for field in fields)
    spec.add_sensor(name=name, type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[bits, _MAXFORCE, slots], **matching)


def add_net_force_sensor(spec: mujoco.MjSpec, name: str, **matching: Any) -> None:
    """The sum of the forces from its first side on its second, in the world's frame."""
    bits = 1 << list(_FIELD_SIZES).index("force")
    spec.add_sensor(name=name, type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[bits, _NETFORCE, 1], **matching)


def add_surface_normal(spec: mujoco.MjSpec, sensor: int) -> None:
    """A world-frame force does not say which way the ground faces: a twin sensor on the same contacts does."""
    matching = {key: getattr(spec.sensors[sensor], key) for key in ("objtype", "objname", "reftype", "refname")}
    add_contact_sensor(spec, _twin_name(sensor), ["normal"], 1, **matching)


def _twin_name(sensor: int) -> str:
    return f"servowarp_surface_normal_{sensor}"


@kernel
def _read(addresses: ContactFieldsArray, sensordata: Reals, signals: Signals) -> None:
    world, sensor = wp.tid()
    fields = addresses[sensor]
    normal, magnitude = float(0.0), float(0.0)
    for slot in range(fields.slots):
        force = vector_at(sensordata, world, fields.force + slot * fields.stride)
        magnitude += wp.length(force)
        if fields.surface_normal < 0:
            normal += force[0]  # the contact frame's first axis is its normal
        else:
            up = vector_at(sensordata, world, fields.surface_normal)
            normal += wp.abs(wp.dot(force, up))
    found = magnitude > 0.0
    if fields.found >= 0:
        found = float(sensordata[world, fields.found]) > 0.0
    signals[world, sensor, 0] = normal
    signals[world, sensor, 1] = wp.where(found, 1.0, 0.0)
    signals[world, sensor, 2] = magnitude
    signals[world, sensor, 3] = float(sensordata[world, fields.force + 2])


def signal_reader(host: Host, sensors: Sequence[int]) -> tuple[wp.array, Callable[[], None]]:
    """A (worlds, sensors, GATES) array, and the launch that fills it. The sensors must report force."""
    model = host.model
    addresses = records(ContactFields, len(sensors))
    for row, sensor in enumerate(sensors):
        start, offsets = model.sensor_adr[sensor], field_offsets(model, sensor)
        slots = model.sensor_intprm[sensor, 2]
        found = start + offsets["found"] if "found" in offsets else -1
        twin = model.sensor(_twin_name(sensor)).adr[0] if frame_of(model, sensor) == "world" else -1
        addresses[row] = found, start + offsets["force"], slots, model.sensor_dim[sensor] // slots, twin
    signals = wp.zeros((host.worlds, len(sensors), len(GATES)), dtype=wp.float32, device=host.device)
    arguments = wp.array(addresses, dtype=ContactFields, device=host.device), host.data("sensordata"), signals
    return signals, bind(_read, signals.shape[:2], *arguments, device=host.device)
