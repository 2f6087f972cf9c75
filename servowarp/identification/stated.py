"""The firmware's settings that a log states, as parameters of the law."""

from collections.abc import Iterator, Sequence

from servowarp.errors import ServowarpError
from servowarp.identification.flags import Flag, flag
from servowarp.logs import Log
from servowarp.servos.parameters import OFF
from servowarp.servos.registers import COMMON_NAMES, ControlTable
from servowarp.servos.servo import Servo, table_of

SCALE_OF = {"firmware_kd": "derivative_time", "firmware_ki": "integral_rate"}


def stated_settings(log: Log, servo: Servo) -> dict[str, float]:
    return settings_in(log, table_of(servo), servo.firmware.control)


def settings_in(log: Log, table: ControlTable, control: str) -> dict[str, float]:
    """A header's `damping` is a current drive's velocity gain, and on any other servo its D gain."""
    registers, settings = dict(log.registers), {}
    if log.velocity_gain is not None and control == "current":
        settings["velocity_gain"] = log.velocity_gain
    elif log.velocity_gain is not None and registers.setdefault("kd", log.velocity_gain) != log.velocity_gain:
        raise ServowarpError(f"{log.name}: its damping and its kd both name the D gain, and differ; remove one")
    try:
        given = table.to_parameters({name: value for name, value in registers.items() if _knows(table, name)})
    except ServowarpError as error:
        raise ServowarpError(f"{log.name}: {str(error).partition(';')[0]}; state it in the register's units") from None
    return settings | {name: OFF[name] if value == "off" else value for name, value in given.items()}


def _knows(table: ControlTable, name: str) -> bool:
    return COMMON_NAMES[name] in (*SCALE_OF, *(register.parameter for register in table.registers.values()))


def with_scales(servo: Servo, logs: Sequence[Log]) -> Servo:
    """With its control table's scale for each gain that a log sets, unless it has its own."""
    used = {name for log in logs for name, value in stated_settings(log, servo).items() if value}
    scales = {SCALE_OF[gain] for gain in used & SCALE_OF.keys()} & table_of(servo).scales.keys()
    return servo.replace(**{name: table_of(servo).scales[name] for name in scales if getattr(servo, name) is None})


def as_logged(servo: Servo, log: Log) -> Servo:
    """The servo with the settings that the log states."""
    settings, servo = stated_settings(log, servo), with_scales(servo, [log])
    if "velocity_gain" in settings:
        servo = servo.replace(firmware=servo.firmware.replace(velocity_gain=settings.pop("velocity_gain")))
    usable = {name: value for name, value in settings.items() if name not in SCALE_OF or getattr(servo, SCALE_OF[name])}
    return servo.configured(parameters={name: "off" if value == OFF[name] else value for name, value in usable.items()})


def unused_settings(logs: Sequence[Log], servo: Servo) -> Iterator[Flag]:
    """What logs state, and the servo has no unit for."""
    servo = with_scales(servo, logs)
    stated = {name for log in logs for name, value in log.registers.items() if value}
    for name in sorted(name for name in stated if not _knows(table_of(servo), name)):
        mend = f"give it in SI, as --fix {COMMON_NAMES[name]}=VALUE in a fit"
        yield flag(
            "not_used", [], f"the logs' {name} is not used, since its unit on a {servo.actuator} is unknown; {mend}"
        )
    for gain, scale in SCALE_OF.items():
        if getattr(servo, scale) is None and any(stated_settings(log, servo).get(gain) for log in logs):
            message = f"the logs' {gain[-2:]} is not used, since this servo has no {scale}; `servowarp fit` finds it"
            yield flag("not_used", [], message)
