"""mjlab actuator configs, and their translation into ours."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mjlab.actuator.actuator import ActuatorCfg, TransmissionType

from servowarp.actuators.base import ActuatorConfig
from servowarp.actuators.battery import Battery
from servowarp.actuators.builtin.bam import Bam
from servowarp.actuators.mjcf.joints import match_names
from servowarp.actuators.registry import parse_actuator
from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.integrations.mjlab.actuator import ServoActuator
from servowarp.ranges import Ranged

_BAM_SERVO_NAMES = {"feetech_sts3215_7_4V": "sts3215", "erob80:50": "erob80_50", "erob80:100": "erob80_100"}
_PER_JOINT = ("motor_name", "model", "json_path", "kp_fw")


@dataclass(kw_only=True)
class _Cfg(ActuatorCfg):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transmission_type != TransmissionType.JOINT:
            raise ServowarpError("servos drive joints only; leave transmission_type out")
        for name in ("armature", "frictionloss", "viscous_damping"):
            if getattr(self, name) is not None:
                raise ServowarpError(f"{name} would be ignored, since it comes from the servo or the XML; leave it out")

    def build(self, entity: Any, target_ids: list[int], target_names: list[str]) -> ServoActuator:
        self.__post_init__()  # tasks edit their configs after making them
        return ServoActuator(self, entity, target_ids, target_names)


@dataclass(kw_only=True)
class ServoActuatorCfg(_Cfg):
    """Any servowarp actuator, a plugin's included, on the joints of `target_names_expr`."""

    actuator: ActuatorConfig
    """Its `joints` stays unset. Give a delay here in seconds, or in mjlab's `delay_*` options, but not both."""
    battery: Battery | None = None
    """The same in every servowarp config of one entity."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.actuator = parse_actuator(self.actuator)
        if self.actuator.joints is not None:
            raise ServowarpError("in mjlab the joints are chosen by target_names_expr; leave `joints` out")
        if self.actuator.delay is not None and self.delay_max_lag:
            raise ServowarpError("the actuator's `delay` and delay_max_lag are two spellings of one delay; give one")

    def actuators_for(self, joints: list[str]) -> list[ActuatorConfig]:
        return [self.actuator] * len(joints)

    def shared_battery(self) -> Battery:
        return self.battery or Battery()


@dataclass(kw_only=True)
class BamActuatorCfg(_Cfg):
    """The options of `bam.mjlab.BamActuatorCfg`, and a few more.

    The first four may each be a dict from whole-name joint patterns to values, for mixed servos.
    The `vin` options describe the one battery, and must be the same in every config of one entity.
    """

    motor_name: str | dict[str, str] | None = None
    """A bundled servo, under our name or BAM's."""
    model: str | dict[str, str] | None = None
    """m1 to m6. None takes the servo's richest."""
    json_path: str | Path | dict[str, str] | None = None
    """A parameter file, in place of `motor_name`."""
    kp_fw: float | dict[str, float] | None = None
    """The firmware's position gain. None takes the usual one."""
    vin: float | None = None
    """V. None gives each servo its usual voltage."""
    vin_range: tuple[float, float] | None = None
    """V, drawn once per world. It overrides `vin`."""
    vin_drop_gain_range: tuple[float, float] | None = None
    """V per N·m of summed motor torque, drawn once per world."""
    vin_drop_resistance_range: tuple[float, float] | None = None
    """Ohm in series with the battery, drawn once per world."""
    vin_min: float | None = None
    """V at which sag stops."""
    stiff_frictionloss: bool = True
    """False keeps the XML's soft friction constraint, under which a held joint creeps much faster."""
    friction_scale: Ranged = 1.0
    """Times the dry friction budget. A pair is drawn each episode."""
    gain_scale: Ranged = 1.0
    """Times `kp_fw`. A pair is drawn each episode."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.motor_name is None and self.json_path is None:
            raise ServowarpError("no servo is named; give motor_name or json_path")
        self.shared_battery()
        options = {name: getattr(self, name) for name in _PER_JOINT}
        if not any(isinstance(value, Mapping) for value in options.values()):
            self._servo(**options)

    def actuators_for(self, joints: list[str]) -> list[ActuatorConfig]:
        columns = [_spread(name, getattr(self, name), joints) for name in _PER_JOINT]
        servos: dict[tuple[Any, ...], ActuatorConfig] = {}
        rows = list(zip(*columns, strict=True))
        for joint, row in zip(joints, rows, strict=True):
            if row not in servos:
                with naming(f"joint {joint!r}"):
                    servos[row] = self._servo(*row)
        return [servos[row] for row in rows]

    def _servo(self, motor_name: Any, model: Any, json_path: Any, kp_fw: Any) -> Bam:
        if (motor_name is None) == (json_path is None):
            raise ServowarpError("give either motor_name or json_path")
        with _speaking_of(firmware_kp="kp_fw", stiff_friction="stiff_frictionloss"):
            config = Bam(
                servo=json_path or _BAM_SERVO_NAMES.get(motor_name, motor_name),
                model=model,
                firmware_kp=kp_fw,
                friction_scale=self.friction_scale,
                gain_scale=self.gain_scale,
                stiff_friction=self.stiff_frictionloss,
            ).resolved(Path.cwd())
            config.load()
        return config

    def shared_battery(self) -> Battery:
        options = {
            "voltage": "vin" if self.vin_range is None else "vin_range",
            "drop_gain": "vin_drop_gain_range",
            "resistance": "vin_drop_resistance_range",
            "min_voltage": "vin_min",
        }
        given = {ours: getattr(self, name) for ours, name in options.items()}
        if not given["min_voltage"]:  # a floor of 0 V is no floor
            del given["min_voltage"]
        with _speaking_of(**options):
            return Battery(**{name: value for name, value in given.items() if value is not None})


def _spread(option: str, value: Any, joints: list[str]) -> list[Any]:
    """An option's value for each joint. Where a dict does not match a joint, it is None."""
    if not isinstance(value, Mapping):
        return [value] * len(joints)
    values: dict[int, Any] = {}
    with naming(option):
        for pattern, item in value.items():
            for index in match_names([pattern], joints, "joint of target_names_expr"):
                if index in values:
                    raise ServowarpError(f"joint {joints[index]!r} is matched twice; narrow the patterns")
                values[index] = item
    return [values.get(index) for index in range(len(joints))]


@contextmanager
def _speaking_of(**options: str) -> Iterator[None]:
    """Errors name the option that the user wrote, in place of our field."""
    try:
        yield
    except ServowarpError as error:
        fields = re.compile(rf"(?<!lowest )\b({'|'.join(options)})\b")
        raise ServowarpError(fields.sub(lambda found: options[found[1]], str(error))) from None
