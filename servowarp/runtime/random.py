"""Counter-based randomness: a draw is a hash of seed, world, episode, step, stream and index.

No generator state is kept, so a world's draws depend neither on the batch size nor on what else is drawn.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import warp as wp
from numpy.typing import ArrayLike

from servowarp.ranges import Range
from servowarp.runtime.kernels import Ints1D, Mask, Real, Reals, Reals1D, bind, kernel

PER_WORLD, PER_EPISODE, PER_STEP = 0, 1, 2
PER_CODES: dict[str | None, int] = {"world": PER_WORLD, "episode": PER_EPISODE, "step": PER_STEP}


@wp.struct
class Counters:
    seed: Ints1D  # one value, in an array so that a captured graph sees a new seed
    episode: Ints1D  # per world: resets so far
    step: Ints1D  # per world: physics steps begun since the last reset


def stream_id(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


@wp.func
def stream_key(counters: Counters, world: int, stream: int, per: int) -> int:
    key = wp.rand_init(int(wp.rand_init(counters.seed[0], world)), stream)
    if per >= PER_EPISODE:
        key = wp.rand_init(int(key), counters.episode[world])
    if per == PER_STEP:
        key = wp.rand_init(int(key), counters.step[world])
    return int(key)


@wp.func
def uniform(key: int, index: int) -> float:
    """The draw number `index` of a key, in [0, 1)."""
    state = wp.rand_init(key, index)
    return wp.randf(state)


@kernel
def _begin_episode(mask: Mask, counters: Counters) -> None:
    world = wp.tid()
    if mask[world]:
        counters.episode[world] = counters.episode[world] + 1
        counters.step[world] = 0


@kernel
def _draw(
    mask: Mask,
    counters: Counters,
    stream: int,
    per: int,
    indices: Ints1D,
    low: Real,
    high: Real,
    log: bool,
    factor: Reals1D,
    values: Reals,
) -> None:
    world, item = wp.tid()
    if mask[world]:
        value = low + (high - low) * type(low)(uniform(stream_key(counters, world, stream, per), indices[item]))
        if log:
            value = wp.exp(value)
        values[world, item] = factor[item] * value


class RandomStreams:
    """The counters of a batch of worlds, and the arrays that are drawn from them."""

    def __init__(self, worlds: int, seed: int, real: Any, device: Any) -> None:
        self.worlds, self.real, self.device = worlds, real, device
        self.counters: Any = Counters()
        self.counters.seed = wp.zeros(1, dtype=wp.int32, device=device)
        self.counters.episode = wp.zeros(worlds, dtype=wp.int32, device=device)
        self.counters.step = wp.zeros(worlds, dtype=wp.int32, device=device)
        self._mask = wp.zeros(worlds, dtype=wp.bool, device=device)
        self._all = wp.ones(worlds, dtype=wp.bool, device=device)
        self._begin = bind(_begin_episode, worlds, self._mask, self.counters, device=device)
        self._at_reset: list[Callable[[], None]] = []
        self.at_step: list[Callable[[], None]] = []
        """The launches that redraw before each physics step."""
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        """Start every world's sequence again. It takes effect in full at the next reset."""
        self.seed = seed
        self.counters.seed.assign(np.random.SeedSequence(seed).generate_state(1).view(np.int32))
        self.counters.episode.zero_()

    def draw(self, stream: str, span: Range, indices: Sequence[int], factor: ArrayLike = 1.0) -> wp.array:
        """A (worlds, len(indices)) array of `factor` times a draw from `span`, redrawn as `span.per` says.

        `indices` name the items, so that an item's draw does not depend on which others are drawn with it.
        A constant is written once and never again: the caller may overwrite it.
        """
        factors = np.broadcast_to(np.asarray(factor, dtype=float), len(indices))
        values = wp.array(np.tile(factors * span.low, (self.worlds, 1)), dtype=self.real, device=self.device)
        if span.is_constant:
            return values
        low, high = (math.log(span.low), math.log(span.high)) if span.log else (span.low, span.high)
        keys = [index + 1 if span.independent else 0 for index in indices]
        arguments = (
            self.counters,
            stream_id(stream),
            PER_CODES[span.per],
            wp.array(keys, dtype=wp.int32, device=self.device),
            self.real(low),
            self.real(high),
            span.log,
            wp.array(factors, dtype=self.real, device=self.device),
            values,
        )
        self._at_reset.append(bind(_draw, values.shape, self._mask, *arguments, device=self.device))
        if span.per == "step":
            self.at_step.append(bind(_draw, values.shape, self._all, *arguments, device=self.device))
        return values

    def sample(self, stream: str, count: int) -> np.ndarray:
        """(worlds, count) draws in [0, 1) on the host, the same in every episode."""
        values = wp.zeros((self.worlds, count), dtype=wp.float64, device=self.device)
        indices = wp.array(np.arange(count), dtype=wp.int32, device=self.device)
        ones = wp.ones(count, dtype=wp.float64, device=self.device)
        unit = wp.float64(0.0), wp.float64(1.0), False
        arguments = self._all, self.counters, stream_id(stream), PER_WORLD, indices, *unit, ones, values
        wp.launch(_draw, values.shape, arguments, device=self.device)
        return values.numpy().copy()

    def reset(self, mask: wp.array) -> None:
        wp.copy(self._mask, mask)
        self._begin()
        for redraw in self._at_reset:
            redraw()
