"""A small arm's motion in whole ticks, and LeRobot datasets that hold it."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from servowarp.logs import LogOptions, read_logs

JOINTS = ["pan", "elbow", "gripper"]
NAMES = [f"{joint}.pos" for joint in JOINTS]
RANGES = {"pan": (-2.0, 2.0), "elbow": (-1.6, 1.8), "gripper": (-0.2, 1.7)}
LOWEST, SPANS = np.array([700, 911, 2030]), np.array([2687, 2204, 1451])  # ticks of the calibrated ranges
TICK = 2 * np.pi / 4095
FPS, FRAMES = 30, 120


def motion(episode=0, spans=SPANS, frames=FRAMES):
    """The goals and the positions in ticks from each range's start, (frames, joints). The joints lag by 0.1 s."""
    time = np.arange(frames)[:, None] / FPS + episode
    return tuple(np.round(spans * (0.5 + 0.4 * np.sin((time - lag) * [1.7, 2.3, 2.9]))) for lag in (0, 0.1))


def radians(ticks, spans=SPANS):
    """The model's angles: from mid-range, and the gripper's from its lower stop."""
    return (ticks - spans * [0.5, 0.5, 0]) * TICK + [0, 0, RANGES["gripper"][0]]


def normalised(ticks, spans=SPANS):
    return ticks / spans * [200, 200, 100] - [100, 100, 0]


def degrees(ticks, spans=SPANS):
    """The gripper stays in 0..100."""
    return np.where([True, True, False], (ticks - spans / 2) * 360 / 4095, normalised(ticks, spans))


def episodes(unit=normalised, count=2, spans=SPANS):
    return [tuple(unit(ticks, spans) for ticks in motion(episode, spans)) for episode in range(count)]


def rows(pairs, kind=None):
    """A table of (actions, states) for each episode."""
    kind = kind or pa.list_(pa.float32())
    frames = np.concatenate([np.arange(len(actions)) for actions, _ in pairs])
    actions, states = (np.concatenate(each).tolist() for each in zip(*pairs, strict=True))
    return pa.table(
        {
            "action": pa.array(actions, kind),
            "observation.state": pa.array(states, kind),
            "timestamp": (frames / FPS).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.cumsum(frames == 0) - 1,
        }
    )


def replaced(table, **columns):
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def write(root, data, version="v3.0", names=NAMES, **info):
    """`data` is a table, or (actions, states) for each episode. v3.0 gets two files, cut within an episode."""
    table = data if isinstance(data, pa.Table) else rows(data)
    if version == "v3.0":
        cut = len(table) // 3
        files = {"file-000": table[:cut], "file-001": table[cut:]}
    else:
        numbers = table["episode_index"].to_numpy()
        files = {f"episode_{number:06d}": table.filter(numbers == number) for number in np.unique(numbers)}
    (root / "data" / "chunk-000").mkdir(parents=True)
    for name, part in files.items():
        pq.write_table(part, root / "data" / "chunk-000" / f"{name}.parquet")
    features = {column: {"dtype": "float32", "names": names} for column in ("action", "observation.state")}
    (root / "meta").mkdir()
    info = {"codebase_version": version, "robot_type": "arm", "fps": FPS, "features": features} | info
    (root / "meta" / "info.json").write_text(json.dumps(info))
    return root


def calibration(folder, spans=SPANS, drive_modes=(0, 0, 0)):
    motors = {
        joint: {"id": 1, "drive_mode": mode, "homing_offset": -77, "range_min": int(low), "range_max": int(low + span)}
        for joint, low, span, mode in zip(JOINTS, LOWEST, spans, drive_modes, strict=True)
    }
    (folder / "follower.json").write_text(json.dumps(motors))
    return folder / "follower.json"


def read(path, joints=JOINTS, ranges=RANGES, **options):
    logs, skipped = read_logs([path], LogOptions(**options), joints=joints, ranges=ranges)
    assert not skipped
    return logs


def assert_read(logs, numbers=(0, 1), spans=SPANS, atol=1e-6):
    for log, episode in zip(logs, numbers, strict=True):
        goals, positions = motion(episode, spans)
        np.testing.assert_allclose(log.time, np.arange(FRAMES) / FPS, rtol=0, atol=1e-6)
        np.testing.assert_allclose(log.target, radians(goals, spans), rtol=0, atol=atol)
        np.testing.assert_allclose(log.position, radians(positions, spans), rtol=0, atol=atol)


def remarked(log, words):
    return any(words in remark for remark in log.remarks)
