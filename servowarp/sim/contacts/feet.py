"""Finding a robot's feet and their sensors, and sensing their contact at every physics step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import mujoco
import numpy as np
import warp as wp
from pydantic import Field

from servowarp.actuators.base import Host
from servowarp.actuators.mjcf.joints import match_names
from servowarp.errors import ServowarpError
from servowarp.settings import Integer, Names, NonNegative, Settings
from servowarp.sim.contacts import sensors
from servowarp.sim.contacts.clock import ContactClock

_OBJECT = mujoco.mjtObj
_FAR = 100.0  # m; the reach of a distance query


class Feet(Settings):
    names: Names | None = None
    """Whole-name patterns of the feet's geoms or bodies. None takes the links that the start pose stands on."""
    gate: Literal["normal", "found", "magnitude", "third_column"] = "normal"
    """What counts as contact."""
    threshold: NonNegative = 0.1
    """N, for the gates that read a force."""
    debounce_steps: Annotated[Integer, Field(ge=0, le=1000)] = 1
    """A touch or a lift of this many physics steps or fewer is ignored."""

    def threshold_of(self, gate: str) -> float:
        return 0.0 if gate == "found" else self.threshold


@dataclass(frozen=True)
class Foot:
    name: str
    body: int
    geoms: list[int]
    sensors: tuple[int, ...] = ()
    """Its contact sensors that report force. The first one gates it."""


def floor_geoms(model: mujoco.MjModel, root: int) -> list[int]:
    """The static geoms that the robot with this trunk can touch."""
    robot = np.flatnonzero(model.body_rootid[model.geom_bodyid] == root)
    static = np.flatnonzero(
        (model.body_weldid[model.geom_bodyid] == 0) & (model.body_rootid[model.geom_bodyid] != root)
    )
    return [floor for floor in static.tolist() if any(can_touch(model, int(geom), floor) for geom in robot)]


def can_touch(model: mujoco.MjModel, a: int, b: int) -> bool:
    if model.geom_contype[a] & model.geom_conaffinity[b] or model.geom_contype[b] & model.geom_conaffinity[a]:
        return True
    return any({first, second} == {a, b} for first, second in zip(model.pair_geom1, model.pair_geom2, strict=True))


def clearance(model: mujoco.MjModel, data: mujoco.MjData, geoms: Sequence[int], floors: Sequence[int]) -> float:
    """The least distance from the geoms to the floor, negative in penetration."""
    return float(
        min(mujoco.mj_geomDistance(model, data, geom, floor, _FAR, None) for geom in geoms for floor in floors)
    )


def find_feet(model: mujoco.MjModel, start: mujoco.MjData, root: int, patterns: Names | None) -> list[Foot]:
    floors = floor_geoms(model, root)
    if not floors:
        raise ServowarpError("feet need a floor, and no static geom can touch the robot")
    links: dict[int, list[int]] = {}
    for geom, body in enumerate(model.geom_bodyid.tolist()):
        if model.body_rootid[body] == root and any(can_touch(model, geom, floor) for floor in floors):
            links.setdefault(body, []).append(geom)
    feet = [Foot(model.body(body).name or f"body {body}", body, geoms) for body, geoms in links.items()]
    if patterns is not None:
        feet += [Foot(model.geom(geom).name, foot.body, [geom]) for foot in feet for geom in foot.geoms]
        matched = match_names(patterns, [foot.name for foot in feet], "body or geom that can touch the floor")
        return list({tuple(feet[index].geoms): feet[index] for index in matched}.values())
    heights = np.array([clearance(model, start, foot.geoms, floors) for foot in feet])
    tolerance = 0.05 * np.ptp(start.xipos[model.body_rootid == root], axis=0).max()
    return [foot for foot, height in zip(feet, heights, strict=True) if height <= heights.min() + tolerance]


def ensure_sensors(spec: mujoco.MjSpec, model: mujoco.MjModel, feet: Sequence[Foot]) -> list[Foot]:
    """The feet with their sensors: the XML's own, or one added to `spec`. `model` is `spec` compiled."""
    sensed = []
    for number, foot in enumerate(feet):
        own = [sensor for sensor in range(model.nsensor) if _senses(model, sensor, foot)]
        for sensor in own:
            if sensors.frame_of(model, sensor) == "world":
                sensors.add_surface_normal(spec, sensor)
        if not own:
            own = [len(spec.sensors)]
            one_geom = len(foot.geoms) == 1
            element = spec.geoms[foot.geoms[0]] if one_geom else spec.bodies[foot.body]
            element.name = element.name or f"servowarp_foot_{number}"
            matching = {"objtype": _OBJECT.mjOBJ_GEOM if one_geom else _OBJECT.mjOBJ_BODY, "objname": element.name}
            floors = {int(model.geom_bodyid[g]) for g in floor_geoms(model, model.body_rootid[foot.body])}
            if len(floors) == 1 and model.body(min(floors)).name:
                matching |= {"reftype": _OBJECT.mjOBJ_BODY, "refname": model.body(min(floors)).name}
            slots = min(4 * len(foot.geoms), 16)
            sensors.add_contact_sensor(spec, f"servowarp_contact_{number}", ["found", "force"], slots, **matching)
        sensed.append(replace(foot, sensors=tuple(own)))
    return sensed


def _senses(model: mujoco.MjModel, sensor: int, foot: Foot) -> bool:
    """A force-reporting contact sensor between this foot and the ground, or anything at all."""
    if model.sensor_type[sensor] != mujoco.mjtSensor.mjSENS_CONTACT:
        return False
    sides = (
        (model.sensor_objtype[sensor], model.sensor_objid[sensor]),
        (model.sensor_reftype[sensor], model.sensor_refid[sensor]),
    )
    roles = set()
    for kind, index in sides:
        bodies = {int(_OBJECT.mjOBJ_GEOM): model.geom_bodyid, int(_OBJECT.mjOBJ_SITE): model.site_bodyid}.get(kind)
        body = 0 if kind == _OBJECT.mjOBJ_UNKNOWN else index if bodies is None else bodies[index]
        is_foot = index in foot.geoms if kind == _OBJECT.mjOBJ_GEOM else body == foot.body
        roles.add("foot" if is_foot else "ground" if model.body_weldid[body] == 0 else "other")
    return roles == {"foot", "ground"} and "force" in sensors.field_offsets(model, sensor)


class FootContact(ContactClock):
    """The clocks of `ContactClock`, ticking in physics steps, and the forces behind them."""

    def __init__(self, host: Host, feet: Sequence[Foot], config: Feet) -> None:
        self.feet, self.names = list(feet), [foot.name for foot in feet]
        self._timestep = host.model.opt.timestep
        signals, self._read = sensors.signal_reader(host, [foot.sensors[0] for foot in feet])
        self.normal_force = signals[:, :, 0]
        """(worlds, feet), N."""
        gate = signals[:, :, sensors.GATES.index(config.gate)]
        super().__init__(gate, config.threshold_of(config.gate), config.debounce_steps)

    def air_time(self) -> np.ndarray:
        """(worlds, feet) seconds since lift-off, on the host."""
        return self.air_steps.numpy() * self._timestep

    def step(self) -> None:
        self._read()
        self.tick()

    def reset(self, mask: wp.array) -> None:
        self._read()
        super().reset(mask)
