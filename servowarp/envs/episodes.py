"""Rewards, endings and the tally of finished episodes, kept on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import warp as wp

from servowarp.envs.tags import ENDING_TAG, TERM_TAG
from servowarp.envs.task import Buffers
from servowarp.runtime.kernels import Floats, Floats1D, Ints, Ints1D, Mask, bind, kernel
from servowarp.sim.health import OVERFLOWED

RUNNING, TIME_OUT, DIVERGED = -1, 0, 1
_OWN_ENDINGS = ("time_out", "diverged")
_FIRST_FAILURE = len(_OWN_ENDINGS)


@wp.struct
class Ledger:
    reward: Floats1D
    terminated: Mask
    truncated: Mask
    ending: Ints1D
    overflowed: Mask
    length: Ints1D
    lived: Ints1D  # the same, but for a head start that a trainer may give `length`
    term_sums: Floats
    # Of the episodes finished since the last `take`. Each world has its own row, so sums have one order.
    finished_sums: Floats
    finished_steps: Ints1D
    finished_counts: Ints


@kernel
def _judge(
    terms: Floats, weights: Floats1D, failure: Ints1D, status: Ints1D, max_length: int, ledger: Ledger, alive: Mask
) -> None:
    world = wp.tid()
    reward = float(0.0)
    for term in range(terms.shape[1]):
        reward += weights[term] * terms[world, term]
    length = ledger.length[world] + 1
    ending = int(RUNNING)
    if status[world] != 0 or not wp.isfinite(reward):
        ending = DIVERGED
        reward = 0.0
    elif failure[world] != 0:
        ending = _FIRST_FAILURE + failure[world] - 1
    elif length >= max_length:
        ending = TIME_OUT
    if ending != DIVERGED:
        for term in range(terms.shape[1]):
            ledger.term_sums[world, term] = ledger.term_sums[world, term] + weights[term] * terms[world, term]
    ledger.reward[world] = reward
    ledger.length[world] = length
    ledger.lived[world] = ledger.lived[world] + 1
    ledger.ending[world] = ending
    ledger.overflowed[world] = (status[world] & OVERFLOWED) != 0
    ledger.terminated[world] = ending > TIME_OUT
    ledger.truncated[world] = ending == TIME_OUT
    alive[world] = ending == RUNNING
    if ending != RUNNING:
        for term in range(terms.shape[1]):
            ledger.finished_sums[world, term] = ledger.finished_sums[world, term] + ledger.term_sums[world, term]
        ledger.finished_steps[world] = ledger.finished_steps[world] + ledger.lived[world]
        ledger.finished_counts[world, ending] = ledger.finished_counts[world, ending] + 1


@kernel
def _begin(chosen: Mask, ledger: Ledger, action: Floats) -> None:
    world = wp.tid()
    if chosen[world]:
        ledger.length[world] = 0
        ledger.lived[world] = 0
        for term in range(ledger.term_sums.shape[1]):
            ledger.term_sums[world, term] = 0.0
        for joint in range(action.shape[1]):
            action[world, joint] = 0.0


@dataclass(frozen=True)
class Tally:
    """Totals over some finished episodes."""

    endings: dict[str, int]
    term_sums: dict[str, float]
    steps: int

    @property
    def episodes(self) -> int:
        return sum(self.endings.values())

    def scalars(self, episode_seconds: float) -> dict[str, float]:
        """As mjlab and Isaac Lab log them: each term per second of a full episode, and each ending's count."""
        seconds = self.episodes * episode_seconds
        terms = {TERM_TAG + name: total / seconds for name, total in self.term_sums.items() if seconds}
        return terms | {ENDING_TAG + name: float(count) for name, count in self.endings.items()}


class Episodes:
    """`reward`, `terminated`, `truncated` and `ending` describe the last step; `length` the running episode."""

    def __init__(
        self, buffers: Buffers, status: wp.array, terms: Sequence[str], failures: Sequence[str], max_length: int
    ) -> None:
        worlds, device = len(status), status.device

        def zeros(dtype: Any, *width: int) -> wp.array:
            return wp.zeros((worlds, *width), dtype=dtype, device=device)

        self.terms, self.endings = tuple(terms), (*_OWN_ENDINGS, *failures)
        self.weights = wp.zeros(len(terms), dtype=wp.float32, device=device)
        """Per control step."""
        ledger: Any = Ledger()
        self.reward = ledger.reward = zeros(wp.float32)
        self.terminated = ledger.terminated = zeros(wp.bool)
        self.truncated = ledger.truncated = zeros(wp.bool)
        self.ending = ledger.ending = zeros(wp.int32)
        """An index into `endings`, or -1."""
        self.overflowed = ledger.overflowed = zeros(wp.bool)
        """True where the ending is `diverged` because contacts or constraints were dropped."""
        self.length = ledger.length = zeros(wp.int32)
        ledger.lived = zeros(wp.int32)
        ledger.term_sums = zeros(wp.float32, len(terms))
        ledger.finished_sums = zeros(wp.float32, len(terms))
        ledger.finished_steps = zeros(wp.int32)
        ledger.finished_counts = zeros(wp.int32, len(self.endings))
        self._finished = ledger.finished_counts, ledger.finished_sums, ledger.finished_steps
        judged = buffers.terms, self.weights, buffers.failure, status, max_length
        self.judge = bind(_judge, worlds, *judged, ledger, buffers.chosen, device=device)
        """Close the step, and choose the worlds that go on."""
        self.begin = bind(_begin, worlds, buffers.chosen, ledger, buffers.action, device=device)

    def take(self) -> Tally:
        """The episodes finished since the last call."""
        counts, sums, steps = (array.numpy().sum(axis=0, dtype=np.float64) for array in self._finished)
        for array in self._finished:
            array.zero_()
        return Tally(
            dict(zip(self.endings, map(int, counts), strict=True)),
            dict(zip(self.terms, sums.tolist(), strict=True)),
            int(steps),
        )
