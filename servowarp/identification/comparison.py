"""Servos side by side on the same logs, as plain data for a report."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from servowarp.identification.rollouts.base import Rollout, as_candidates, as_simulated
from servowarp.identification.rollouts.pendulum import pendulum_of
from servowarp.servos.servo import Servo

OVERLAYS = 12
OVERLAY_POINTS = 400


def compare(rollout: Rollout, servos: Mapping[str, Servo], held_out: np.ndarray) -> dict[str, Any]:
    """Every log's error under each servo, and the motion in a few. The first servo picks which."""
    rows = rollout.residuals(as_candidates([as_simulated(servo, rollout.timestep) for servo in servos.values()])).T
    errors = (
        np.add.reduceat(np.abs(rows) * rollout.weights.astype(float), rollout.edges[:-1], axis=1) / rollout.durations
    )
    logs = [
        {
            "name": log.name,
            **asdict(pendulum_of(log)),
            "kp": log.kp,
            "voltage": log.supply,
            "load": pendulum_of(log).load,
            "trajectory": log.trajectory,
            "synthetic": log.synthetic,
            "held_out": held_out[index],
            "samples": rollout.edges[index + 1] - rollout.edges[index],
            "seconds": rollout.durations[index],
            "masked": log.masked,
            "remarks": log.remarks,
            "mae_rad": dict(zip(servos, errors[:, index], strict=True)),
        }
        for index, log in enumerate(rollout.logs)
    ]
    overlays = []
    for index in _pick(errors[0], held_out):
        log, residuals = rollout.logs[index], rows[:, rollout.edges[index] : rollout.edges[index + 1]]
        measured = log.position[:, 0]
        known = np.isfinite(measured)
        thin = slice(None, None, -(-len(log.time) // OVERLAY_POINTS))
        simulated = np.full((len(servos), len(log.time)), np.nan)
        simulated[:, known] = measured[known] + residuals
        overlays.append(
            {
                "log": index,
                "time": log.time[thin].round(4),
                "target": np.where(log.enabled, log.target, np.nan)[thin, 0].round(4),
                "measured": measured[thin].round(4),
                "simulated": dict(zip(servos, simulated[:, thin].round(4), strict=True)),
            }
        )
    return {"logs": logs, "overlays": overlays}


def _pick(errors: np.ndarray, held_out: np.ndarray) -> list[int]:
    """Logs spread evenly from the worst to the best, held-out ones first, so the picture does not flatter."""
    picks: list[int] = []
    for group in (np.flatnonzero(held_out), np.flatnonzero(~held_out)):
        room = OVERLAYS - len(picks) if picks or not held_out.any() else OVERLAYS // 2
        ranked = group[np.argsort(-errors[group])]
        picks += ranked[np.linspace(0, len(group) - 1, min(room, len(group))).round().astype(int)].tolist()
    return picks
