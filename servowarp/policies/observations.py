"""What a policy observes of a `Sim`, by a contract that is spelt out."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from servowarp.envs.terms.settings import Noise
from servowarp.policies.contract import JOINT_KINDS, Contract, Term
from servowarp.policies.frames import Frame, Motion, motion_of
from servowarp.policies.walker import SharedDraws
from servowarp.sim.sim import Sim

_MOVING = 0.01  # the least size of a command that is not a stop


class Observer:
    """Call it once for each control step. `noise` draws the recipe's uniform noise; None leaves it out."""

    def __init__(self, contract: Contract, sim: Sim, noise: SharedDraws | np.random.Generator | None = None) -> None:
        self._contract, self._sim, self._random = contract, sim, noise
        self._terms = [contract.terms[name] for name in contract.observations or ()]
        self._pose: Any = contract.default_pose
        self._frames = {term.frame: Frame.named(sim.model, sim.root, term.frame) for term in self._terms if term.frame}
        self._sensors = sim.data("sensordata") if any(term.sensor for term in self._terms) else None
        self._noise = {} if noise is None else Noise().model_dump() | {"joint_angle": Noise().joint_position}
        self._age = np.zeros(sim.worlds, dtype=int)
        self._past: list[np.ndarray] = []  # for each term, (worlds, history, size) with the oldest first

    def reset(self, worlds: np.ndarray) -> None:
        self._age[worlds] = 0

    def __call__(self, last_action: np.ndarray, command: np.ndarray) -> np.ndarray:
        contract, motion = self._contract, cache(lambda name: motion_of(self._sim, self._frames[name]))
        frames = [self._shape(term, self._read(term, motion, last_action, command)) for term in self._terms]
        self._past = self._past or [
            np.zeros((len(frame), term.history or 1, frame.shape[1]))
            for term, frame in zip(self._terms, frames, strict=True)
        ]
        new = self._age == 0
        for past, frame in zip(self._past, frames, strict=True):
            past[:, :-1] = past[:, 1:]
            past[new] = 0 if contract.history_start == "zeros" else frame[new, None]
            past[:, -1] = frame
        self._age += 1
        parts = [past[:, ::-1] if contract.history_order == "newest_first" else past for past in self._past]
        if contract.history_layout == "frames":
            parts = [np.concatenate(parts, axis=2)]
        values = np.hstack([part.reshape(len(part), -1) for part in parts])
        return values.clip(*contract.clip) if contract.clip else values

    def _shape(self, term: Term, values: np.ndarray) -> np.ndarray:
        values = values - term.offset
        if self._random is not None and (size := self._noise.get(str(term.kind))):
            values += self._random.uniform(-size, size, values.shape)
        return (values.clip(*term.clip) if term.clip else values) * term.scale

    def _read(
        self, term: Term, motion: Callable[[Any], Motion], last_action: np.ndarray, command: np.ndarray
    ) -> np.ndarray:
        if term.frame:
            return _of_frame(term, motion(term.frame))
        if term.kind in JOINT_KINDS:
            return self._of_joints(str(term.kind), term.joints or ())
        if term.kind == "phase":
            return self._phase(term, command)
        if term.sensor and self._sensors is not None:
            sensor = self._sim.model.sensor(term.sensor)
            return self._sensors.numpy()[:, sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]
        if term.kind == "constant":
            return np.tile(term.value or 0.0, (self._sim.worlds, term.size or 1))
        return last_action if term.kind == "last_action" else command

    def _of_joints(self, kind: str, names: Sequence[str]) -> np.ndarray:
        sim, joints = self._sim, [self._sim.model.joint(name) for name in names]
        # A passive joint is read from the state, and a servo's at its output, past any backlash.
        if kind == "joint_velocity":
            state = sim.qvel.numpy().copy()
            state[:, sim.drive.addresses["dof"]] = sim.joint_velocities()
            return state[:, [joint.dofadr[0] for joint in joints]]
        state = sim.qpos.numpy().copy()
        state[:, sim.drive.addresses["qpos"]] = sim.joint_positions()
        angles = state[:, [joint.qposadr[0] for joint in joints]]
        return angles if kind == "joint_angle" else angles - [self._pose.get(name, 0.0) for name in names]

    def _phase(self, term: Term, command: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * (self._age[:, None] * self._sim.control_dt / (term.period or 1) + term.shifts)
        waves = [np.sin(angles), np.cos(angles)]
        values = np.hstack(waves if term.order == "sin_cos" else waves[::-1])
        if term.value:
            values[np.linalg.norm(command, axis=1) < _MOVING] = term.value
        return values


def _of_frame(term: Term, motion: Motion) -> np.ndarray:
    match term.kind:
        case "angular_velocity":
            return motion.local(motion.spin)
        case "linear_velocity":
            return motion.local(motion.velocity)
        case "gravity":
            return motion.local([0.0, 0.0, -1.0])
        case "euler":
            return Rotation.from_matrix(motion.rotation).as_euler("xyz")
    return np.tile(motion.position[:, 2:], term.size or 1)
