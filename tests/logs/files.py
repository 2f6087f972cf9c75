"""Synthetic motions, and the text of files that hold them."""

import json

import numpy as np

from servowarp.logs import LogOptions, read_logs

TIME = np.arange(200) * 0.01
POSITION = np.round(np.sin(3 * TIME), 6)
TARGET = np.round(np.sin(3 * TIME + 0.1), 6)
FIGURES = {"mass": 0.49, "length": 0.1, "kp": 32, "voltage": 7.4}
TITLES = "# mass: 490 g\n# length: 0.1\n# kp: 32\n# vin: 7.4\n"


def bam_log(position=POSITION, time=TIME, volts=7.3, **header):
    entries = [
        {"timestamp": t, "position": q, "goal_position": g, "torque_enable": True, "input_volts": volts}
        for t, q, g in zip(time.tolist(), position.tolist(), TARGET.tolist(), strict=False)
    ]
    return json.dumps({"mass": 0.49, "length": 0.1, "kp": 32, "vin": 7.4, "entries": entries} | header)


def columns(header, *values, delimiter=","):
    return header + "\n" + "".join(delimiter.join(map(str, row)) + "\n" for row in zip(*values, strict=True))


def table(header="time,position,target", time=TIME, position=POSITION, target=TARGET, extra=""):
    return columns(header, time, position, [f"{value}{extra}" for value in target])


def read_text_as_log(folder, text, joints=None, **options):
    """The one log in a file with this text, or the list of them."""
    path = folder / ("log.json" if text.startswith("{") else "log.csv")
    path.write_bytes(text.encode())
    logs, _ = read_logs([path], LogOptions(**options), joints=joints)
    return logs[0] if len(logs) == 1 else logs


def assert_motion(log, time=TIME, position=POSITION, target=TARGET, atol=1e-9):
    for got, expected in ((log.time, time), (log.position, position), (log.target, target)):
        np.testing.assert_allclose(got.squeeze(), expected, rtol=0, atol=atol)
