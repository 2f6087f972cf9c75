"""From a run as its file has it to a checked `Log` in SI."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from servowarp.errors import ServowarpError
from servowarp.logs import cells, conditions
from servowarp.logs.log import BENCH_JOINT, OPENING_JUMP, Log
from servowarp.logs.motion import Motion, read_motion
from servowarp.logs.names import REGISTERS, UNITS
from servowarp.logs.options import LogOptions
from servowarp.logs.runs import label_of
from servowarp.logs.table import Table


def clean(run: Table, name: str, options: LogOptions, usual_voltage: float | None, joints: Sequence[str] | None) -> Log:
    """`joints` are a robot's, or None on a bench."""
    remarks = list(run.remarks)
    labels = {role: str(stated.value) for role, stated in run.stated.items()}
    if labels.get("between_targets", "").lower() == "interpolate":
        options = options.replace(between_targets="interpolate")
    logged = [joint for joint in joints if (joint, "position") in run.series] if joints else [""]
    motion = read_motion(run, logged, options, remarks)
    number = cells.number(label_of(run))
    log = Log(
        name=name,
        joints=tuple(logged) if joints else (BENCH_JOINT,),
        time=motion.time,
        target=motion.target,
        position=motion.position,
        enabled=motion.enabled,
        current=_current(run, motion, logged, remarks),
        between_targets=options.between_targets,
        scales={joint: run.scales[joint, "position"] for joint in logged if joint},
        episode=int(number) if number.is_integer() else None,
        trajectory=labels.get("trajectory", Log.trajectory),
        servo=labels.get("servo"),
        synthetic=cells.switch(labels.get("synthetic")) == 1,
        masked=dict(+motion.masked),
    )
    if joints:
        log, stated = _as_robot(log, run, options, remarks)
    else:
        log, stated = _as_bench(log, run, motion, options, usual_voltage, remarks)

    voltage = _voltage(run, motion, logged, stated or usual_voltage, remarks)
    supply = options.voltage or conditions.supply(stated, voltage, None if joints else usual_voltage, remarks)
    if supply is None and not joints:
        raise ServowarpError("it gives no supply voltage in a clear unit; give --voltage")
    return replace(log, voltage=voltage, supply=supply, remarks=tuple(dict.fromkeys(remarks)))


def _as_bench(
    log: Log, run: Table, motion: Motion, options: LogOptions, usual_voltage: float | None, remarks: list[str]
) -> tuple[Log, float | None]:
    """The log with its pendulum and gains, and the stated supply."""
    distances = np.abs(log.position[~np.isnan(log.position)])
    if options.zero is None and (distances <= 1.0).mean() < 0.01:
        raise ServowarpError(
            "the position never comes near 0, which should be the arm hanging down; give that reading as --zero"
        )
    log = replace(
        log,
        pendulum=conditions.pendulum(run, options, remarks),
        kp=conditions.required(run, "kp", options, remarks),
        velocity_gain=conditions.figure(run, "velocity_gain", options, remarks),
        registers=_given({role: conditions.figure(run, role, options, remarks) for role in REGISTERS}),
        temperature=_temperature(motion),
    )
    stated = conditions.figure(run, "voltage", options, remarks)
    if options.voltage is None and stated and usual_voltage and not 1 / 3 < stated / usual_voltage < 3:
        raise ServowarpError(f"its supply of {stated:g} V is far from the usual {usual_voltage:g} V; give --voltage")
    if ("", "enabled") not in run.series or np.isnan(run.series["", "enabled"].values).all():
        remarks.append("no torque_enable column was found, so torque was taken as always on")
    return log, stated


def _as_robot(log: Log, run: Table, options: LogOptions, remarks: list[str]) -> tuple[Log, float | None]:
    """The log with its gains, and the stated supply. A robot's log needs none, so a bad one is only a remark."""
    if ((np.abs(log.target[:2] - log.position[0] - log.opening_sag()) > OPENING_JUMP) & log.enabled[:2]).any():
        remarks.append("a run opens with a jump of the target, which was kept")
    figures: dict[str, float | None] = {}
    for role in ("kp", "velocity_gain", "voltage", *REGISTERS):
        try:
            figures[role] = conditions.figure(run, role, options, remarks)
        except ServowarpError:
            remarks.append(f"its {role} of {run.stated[role].value!r:.40} cannot be right, and was not read")
    registers = _given({role: figures.get(role) for role in REGISTERS})
    log = replace(log, kp=figures.get("kp"), velocity_gain=figures.get("velocity_gain"), registers=registers)
    return log, figures.get("voltage")


def _given(figures: dict[str, float | None]) -> dict[str, float]:
    return {role: value for role, value in figures.items() if value is not None}


def _temperature(motion: Motion) -> np.ndarray | None:
    """Recorders that cannot read it log 0."""
    readings = motion.others.get(("", "temperature"))
    return (
        None if readings is None else _by_joint([np.where(np.isfinite(readings) & (readings != 0), readings, np.nan)])
    )


def _voltage(
    run: Table, motion: Motion, joints: Sequence[str], expected: float | None, remarks: list[str]
) -> np.ndarray | None:
    volts = {
        key[0]: conditions.in_volts(values, run.series[key].unit, expected, remarks)
        for key, values in motion.others.items()
        if key[1] == "volts"
    }
    return _by_joint([volts.get(joint, volts.get("")) for joint in joints])


def _current(run: Table, motion: Motion, joints: Sequence[str], remarks: list[str]) -> np.ndarray | None:
    amperes = {}
    for joint in joints:
        key = (joint if (joint, "current") in motion.others or len(joints) > 1 else "", "current")
        if key in motion.others and (unit := run.series[key].unit):
            values = motion.others[key]
            amperes[joint] = np.where(np.isfinite(values), values, np.nan) * UNITS["current"][unit]
        elif key in motion.others:
            remarks.append("the current names no unit, and was not read; call it current_a or current_ma")
    return _by_joint([amperes.get(joint) for joint in joints])


def _by_joint(columns: list[np.ndarray | None]) -> np.ndarray | None:
    """(samples, joints), NaN for a joint without the channel, or None if no joint has it."""
    known = [column for column in columns if column is not None and not np.isnan(column).all()]
    if not known:
        return None
    return np.stack([np.full(len(known[0]), np.nan) if column is None else column for column in columns], axis=1)
