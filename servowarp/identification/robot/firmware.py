"""How a robot's drives were set while it was logged: from the options, the config, the logs and a preset."""

from collections.abc import Sequence
from typing import Any

from servowarp.actuators.builtin.bam import Bam
from servowarp.actuators.builtin.pd import PD
from servowarp.actuators.mjcf.joints import Joint
from servowarp.errors import ServowarpError
from servowarp.files import naming
from servowarp.identification.robot.config import RobotFitConfig
from servowarp.identification.stated import SCALE_OF, stated_settings, unused_settings
from servowarp.logs import Log
from servowarp.servos.catalogue import load_servo
from servowarp.servos.parameters import OFF
from servowarp.servos.registers import Setting
from servowarp.servos.servo import table_of

_UNMEASURED_SCALE = 1e-3  # where the search for it begins
_SAME_UNITS = 5.0  # a stated kp within this factor of the XML's is in N·m/rad too


def servo_as_run(group: Bam, config: RobotFitConfig, logs: Sequence[Log], assumed: list[str]) -> Bam:
    """The group with all of its settings inside its servo. `firmware_kp` is None unless something sets it."""
    servo = load_servo(group.servo, group.model)
    table, gains = table_of(servo), {"firmware_kd": config.kd, "firmware_ki": config.ki}
    with naming(servo.actuator):
        preset, written = table.preset(config.preset), config._written(table)
    given = group._settings(servo) | written | {name: gain for name, gain in gains.items() if gain is not None}
    if any(log.kp for log in logs):
        preset.pop("firmware_kp", None)
    settings: dict[str, Setting] = preset | _agreed([stated_settings(log, servo) for log in logs], given) | given
    kp = settings.pop("firmware_kp", None)
    if (damping := settings.pop("velocity_gain", None)) is not None:
        servo = servo.replace(firmware=servo.firmware.replace(velocity_gain=damping))
    for gain, scale in SCALE_OF.items():
        if settings.get(gain, "off") not in ("off", 0) and getattr(servo, scale) is None:
            settings.setdefault(scale, table.scales.get(scale, _UNMEASURED_SCALE))
    with naming(servo.actuator):
        servo = servo.configured(parameters=settings)
    assumed += [flag["message"] for flag in unused_settings(logs, servo) if flag["message"] not in assumed]
    cleared: dict[str, Any] = {"model": None, "preset": None, "registers": {}, "parameters": {}} | dict.fromkeys(gains)
    return group.replace(servo=servo, firmware_kp=kp, **cleared)


def _agreed(stated: Sequence[dict[str, float]], given: dict[str, Setting]) -> dict[str, Setting]:
    agreed: dict[str, Setting] = {}
    for name in sorted({name for own in stated for name in own} - given.keys()):
        values = sorted({own[name] for own in stated if name in own})
        if len(values) > 1:
            raise ServowarpError(f"the logs state a {name} of {values[0]:g} and of {values[-1]:g}; fit those apart")
        agreed[name] = "off" if values[0] == OFF[name] and values[0] else values[0]
    return agreed


def pd_as_run(
    group: PD, joints: Sequence[Joint], config: RobotFitConfig, logs: Sequence[Log], assumed: list[str]
) -> PD:
    """The logs' gains come between the group's and the XML's, unless they look like a servo's registers."""
    group = group.replace(kp=config.kp or group.kp, kv=group.kv if config.kd is None else config.kd)
    dampings = {log.registers.get("kd", log.velocity_gain) for log in logs} - {None}
    stated = {"kp": {log.kp for log in logs} - {None}, "kv": dampings}
    stated = {name: values for name, values in stated.items() if values and getattr(group, name) is None}
    ratios = [log.kp / joint.kp for log in logs for joint in joints if log.kp and joint.kp]
    is_usable = all(len(values) == 1 for values in stated.values())
    is_usable &= all(1 / _SAME_UNITS < ratio < _SAME_UNITS for ratio in ratios)
    if stated:
        names = " and ".join(stated).replace("kv", "kd")
        used = f"the logs' {names} were taken as the PD's, in SI"
        unused = f"the logs' {names} vary or are far from the XML's, which were kept; see --kp and --kd"
        assumed += [text for text in [used if is_usable else unused] if text not in assumed]
    return group.replace(**{name: values.pop() for name, values in stated.items()}) if is_usable else group
