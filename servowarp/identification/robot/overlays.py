"""A fit's motion and errors episode by episode, as plain data for a report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from servowarp.identification.robot.scoring import Motion, Scorer

_POINTS = 400


def _track_errors(scorer: Scorer, motion: Motion) -> np.ndarray:
    """(logs, joints) of mean absolute errors, NaN where a joint does not count."""
    pairs = zip(motion, scorer.episodes.logs, strict=True)
    errors = [np.nanmean(np.abs(predicted - log.position), axis=0) for predicted, log in pairs]
    return np.where(scorer.scored & scorer.counted, errors, np.nan)


def by_episode(scorer: Scorer, motion: Motion, held: np.ndarray) -> list[dict[str, Any]]:
    return [
        {
            "name": log.name,
            "episode": log.episode,
            "held_out": out,
            "seconds": log.time[-1],
            "masked": sum(log.masked.values()),
            "mae_rad": np.nanmean(errors) if np.isfinite(errors).any() else None,
        }
        for log, out, errors in zip(scorer.episodes.logs, held, _track_errors(scorer, motion), strict=True)
    ]


def overlays(scorer: Scorer, motions: Mapping[str, Motion | None], held: np.ndarray) -> dict[str, Any]:
    """For each joint its median and its worst episode under the first motion, held-out ones if it has any."""
    known = {label: motion for label, motion in motions.items() if motion}
    errors, found = _track_errors(scorer, next(iter(known.values()))), {}
    for joint in np.flatnonzero(scorer.counted):
        scored = scorer.scored[:, joint]
        among = np.flatnonzero(scored & held if (scored & held).any() else scored)
        ranked = among[np.argsort(errors[among, joint])]
        picks = {int(ranked[(len(ranked) - 1) // 2]): "median"} | {int(ranked[-1]): "worst"}
        shown = []
        for index, rank in picks.items():
            log = scorer.episodes.logs[index]
            thin = slice(None, None, -(-len(log.time) // _POINTS))
            curves = {label: motion[index][thin, joint].round(5) for label, motion in known.items()}
            about = {"episode": index, "rank": rank, "mae_rad": errors[index, joint], "time_s": log.time[thin].round(4)}
            shown.append(about | {"measured_rad": log.position[thin, joint].round(5), "predicted_rad": curves})
        found[scorer.episodes.joints[joint]] = shown
    return found
