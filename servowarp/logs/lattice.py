"""The encoder's tick, from the even spacing of a joint's readings. All in the log's own unit."""

from dataclasses import dataclass

import numpy as np

MIN_VALUES = 8  # fewer distinct readings may be evenly spaced by chance
_SHARE = 0.95  # of the distinct readings; the rest may be glitches
_FLOAT32 = 3e-7  # relative error after a few operations


@dataclass(frozen=True)
class Lattice:
    """The values `origin + k * tick` for whole k."""

    tick: float
    origin: float
    tolerance: float

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.abs(self.offsets(values)) <= self.tolerance

    def offsets(self, values: np.ndarray) -> np.ndarray:
        """From the nearest point."""
        return (values - self.origin + self.tick / 2) % self.tick - self.tick / 2

    def floor(self, values: np.ndarray) -> np.ndarray:
        """The point at or below each value."""
        return self.origin + self.tick * np.floor((values - self.origin + self.tolerance) / self.tick)

    def fits(self, values: np.ndarray) -> bool:
        return bool(self.holds(values).mean() >= _SHARE)


def find_lattice(values: np.ndarray) -> Lattice | None:
    """The coarsest one that holds these sorted, distinct readings. Filtered or simulated readings have none."""
    if len(values) < MIN_VALUES:
        return None
    noise = _FLOAT32 * float(np.percentile(np.abs(values), 100 * _SHARE))
    rounding = _rounding(values, noise) if len(values) >= 3 * MIN_VALUES else 0.0  # a looser test needs more values
    return _search(values, noise + rounding) or _search(values, noise)


def _rounding(values: np.ndarray, noise: float) -> float:
    """Half of the last decimal, where the readings were written with only a few."""
    return next((0.5 / 10**places for places in range(7) if np.abs(values - values.round(places)).max() <= noise), 0.0)


def _search(values: np.ndarray, error: float) -> Lattice | None:
    values = values[np.diff(values, prepend=-np.inf) > 2 * error]  # one tick may have been rounded in two ways
    gaps = np.sort(np.diff(values))
    if len(gaps) < MIN_VALUES - 1:
        return None
    # A glitch makes the smallest gap less than a tick. A fast motion may never show two neighbouring ticks, but then
    # two gaps differ by only a few.
    differences = np.sort(np.diff(gaps))
    short = (*np.quantile(gaps, [0.5, 0.2, 0.05], method="lower"), *gaps[:3], *differences[differences > 8 * error][:3])
    guesses = {gap / ticks for gap in short for ticks in range(1, 5)}
    for guess in sorted((guess for guess in guesses if guess >= 8 * error), reverse=True):
        tolerance = max(1.5 * error, 1e-3 * guess)
        lattice = _centred(values, _refined(guess, gaps, tolerance), tolerance)
        if lattice.fits(values):
            return lattice
    return None


def _refined(tick: float, gaps: np.ndarray, tolerance: float) -> float:
    """Short gaps give the tick well enough to count the ticks in longer ones. The last pass leaves out glitches."""
    for longest, drift in ((1, 0), (8, 1), (64, 1), (np.inf, 1), (np.inf, 0)):
        counts = np.round(gaps / tick)
        whole = (counts >= 1) & (counts <= longest)
        whole &= np.abs(gaps - counts * tick) <= np.minimum(2 * tolerance * (1 + drift * counts), tick / 3)
        if whole.any():
            tick = gaps[whole].sum() / counts[whole].sum()
    return float(tick)


def _centred(values: np.ndarray, tick: float, tolerance: float) -> Lattice:
    origin = tick * np.angle(np.exp(2j * np.pi * values / tick).mean()) / (2 * np.pi)
    return Lattice(tick, float(origin + np.median(Lattice(tick, origin, tolerance).offsets(values))), tolerance)
