"""The settings of any actuator that is built from a servo's parameters."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator

from servowarp.actuators.base import ActuatorConfig
from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.ranges import PositiveRanged
from servowarp.servos.catalogue import bundled_servos, load_servo
from servowarp.servos.parameters import FrictionModel
from servowarp.servos.registers import Setting
from servowarp.servos.servo import Servo, table_of
from servowarp.settings import NonNegative, Positive

GAINS = {"kp": "firmware_kp", "kd": "firmware_kd", "ki": "firmware_ki"}


def _parse_servo(value: Any) -> str | Servo:
    if isinstance(value, dict):
        return Servo(**value)
    if not isinstance(value, str | Path | Servo):
        raise ValueError(f"expected a bundled servo's name or a parameter file, got {value!r:.60}")
    return str(value) if isinstance(value, Path) else value


def _spell_servo(value: str | Servo) -> Any:
    return value if isinstance(value, str) else value.model_dump(mode="json", exclude_none=True)


class ServoConfig(ActuatorConfig):
    servo: Annotated[str | Path | Servo, PlainValidator(_parse_servo), PlainSerializer(_spell_servo)]
    """A bundled name, the path of a parameter file, or a `Servo`."""
    model: FrictionModel | None = None
    """The friction model of a bundled servo. None takes its richest."""
    firmware_kp: Positive | None = None
    """The position gain in the firmware's own units. None takes the usual one."""
    firmware_kd: NonNegative | None = None
    """The D gain, likewise. None keeps the servo's own."""
    firmware_ki: NonNegative | None = None
    preset: str | None = None
    """A named set of registers, such as "lerobot". `servowarp servos NAME` lists a servo's."""
    registers: dict[str, Setting] = Field(default_factory=dict)
    """By the maker's names and in the maker's units, over the preset."""
    parameters: dict[str, Setting] = Field(default_factory=dict)
    """In SI, over both. "off" switches a term off, or lifts a limit."""
    gain_scale: PositiveRanged = 1.0
    """Times the gain. A range is drawn each episode."""

    def resolved(self, folder: Path) -> Self:
        source = self.servo
        if isinstance(source, str) and source.lower() not in bundled_servos():
            path = folder / Path(source).expanduser()
            source = path if path.suffix or path.exists() else source
        return self.replace(servo=load_servo(source, self.model))

    def load(self) -> tuple[Servo, float]:
        """The servo with these settings, and its firmware gain."""
        servo = load_servo(self.servo, self.model)
        settings = self._settings(servo)
        if settings.keys() - {"firmware_kp"} or settings.get("firmware_kp") != self.firmware_kp:
            with naming(servo.actuator):
                servo = servo.configured(parameters=settings)
        kp = self.firmware_kp or servo.firmware.kp
        if kp is None:
            raise ServowarpError(f"{servo.actuator} has no usual gain; give `firmware_kp` in its config")
        return servo, kp

    def _settings(self, servo: Servo) -> dict[str, Setting]:
        """The parameters that it sets. A gain goes over the preset, but may not contradict anything else."""
        table = table_of(servo)
        gains = {field: gain for field in GAINS.values() if (gain := getattr(self, field)) is not None}
        with naming(servo.actuator):
            preset, written = table.preset(self.preset), table.to_parameters(self.registers)
        others = [(f"register {name}", table.find(name).parameter, value) for name, value in self.registers.items()]
        others += [("`parameters`", name, value) for name, value in self.parameters.items()]
        for source, field, value in others:
            if field in gains and gains[field] != (0.0 if value == "off" else value):
                raise ServowarpError(f"{field} is {gains[field]:g}, but {source} sets it to {value}; give one")
        return preset | gains | written | self.parameters
