"""A robot's motions as CSV files, which become logs once the measured positions are added."""

import csv
import io
from pathlib import Path

from servowarp.errors import ServowarpError
from servowarp.files import check_folder, read_text, write_whole
from servowarp.identification.robot.motions import MotionConfig, Motions, plan_motions
from servowarp.keeping import keeping_logs

_TARGET = "_target_rad"


def write_motions(config: MotionConfig, folder: Path | str) -> Motions:
    """Write a file for each episode, to play on the real robot. Read the result's `remarks` before you do."""
    folder = Path(folder)
    check_folder(folder)
    earlier = sorted(folder.glob("motion_[0-9][0-9]_*.csv"))
    for path in earlier:
        if not _holds_only_targets(path):
            raise ServowarpError(f"{path}: exists, and holds more than targets; choose another folder")
    motions = plan_motions(config)
    paths = [folder / f"motion_{episode:02d}_{shape}.csv" for episode, shape in enumerate(motions.shapes)]
    # One that is left over may start from another pose, or be for another robot.
    if stale := [path for path in earlier if path not in paths]:
        raise ServowarpError(f"{stale[0]}: is from an earlier run with more episodes; remove it, or use another folder")
    with keeping_logs(folder, paths):
        for episode, path in enumerate(paths):
            write_whole(path, _text(motions, episode))
    return motions


def _text(motions: Motions, episode: int) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time_s", *(joint + _TARGET for joint in motions.joints), "episode"])
    for time, targets in zip(motions.time, motions.targets[episode].tolist(), strict=True):
        writer.writerow([f"{time:.6f}", *(f"{target:z.7f}" for target in targets), episode])
    return text.getvalue()


def _holds_only_targets(path: Path) -> bool:
    rows = list(csv.reader(io.StringIO(read_text(path))))
    others = [name for row in rows[:1] for name in row if not name.endswith(_TARGET)]
    return others == ["time_s", "episode"] and all(len(row) == len(rows[0]) for row in rows if row)
