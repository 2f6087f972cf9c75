"""The normal equations of a reweighted Gauss-Newton step, from the residuals at a point and beside it."""

from functools import cache, partial

import numpy as np
import warp as wp

from servowarp.runtime.kernels import Floats, Floats1D, Struct, func, kernel_in, non_negative
from servowarp.runtime.simd import LANES, Span, vectorised
from servowarp.runtime.threads import Split, cores, shares

_BLOCK = 256  # samples that are summed in float32. BLAS starts no threads of its own for so few
_BLOCKS_PER_THREAD = 16


class _Arrays(Struct):
    rows: Floats
    inverse_steps: Floats1D
    weights: Floats1D
    span: float
    floor: float


@func
def _to_slope(on: _Arrays, sample: int, lane: int, column: int, shared: wp.vec2) -> None:
    on.rows[sample, lane] = (on.rows[sample, lane] - shared[0]) * on.inverse_steps[lane] * shared[1]


@cache
def weigh_kernel() -> wp.Kernel:
    to_slopes = vectorised(_Arrays, _to_slope, LANES)

    @kernel_in(wp.float32)
    def weigh(first_sample: int, on: _Arrays) -> None:
        """Turn a sample's row into its residual and its slopes, times the root of its weight."""
        sample, count = non_negative(first_sample + wp.tid()), on.rows.shape[1]
        residual = on.rows[sample, 0]
        squares, lane = float(0.0), int(1)
        while lane < count:
            slope = (on.rows[sample, non_negative(lane)] - residual) * on.inverse_steps[non_negative(lane)]
            squares += slope * slope
            lane += 1
        # Dividing by |residual| makes squares act as absolute values. Dividing by the slope as well
        # quiets the few samples that a slip makes wildly sensitive.
        root = wp.sqrt(on.weights[sample] / (wp.max(wp.abs(residual), on.floor) + on.span * wp.sqrt(squares)))
        to_slopes(on, sample, Span(0, 0, count), wp.vec2(residual, root))  # type: ignore[call-arg]
        on.rows[sample, 0] = residual * root

    return weigh


def normal_equations(
    rows: np.ndarray, steps: np.ndarray, weights: np.ndarray, span: float, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums of slope × slope and of slope × residual. It overwrites `rows`.

    `rows` are (samples, 1 + parameters): the residuals at a point, and after each of `steps`. No residual counts as
    smaller than `floor`.
    """
    arrays = _Arrays.pack(
        wp.float32,
        "cpu",
        rows=wp.array(rows, dtype=wp.float32, device="cpu", copy=False),
        inverse_steps=np.append(0, 1 / steps),
        weights=wp.array(weights, dtype=wp.float32, device="cpu", copy=False),
        span=span,
        floor=floor,
    )
    blocks, width = len(rows) // _BLOCK, rows.shape[1]
    products = np.empty((blocks, width, width), dtype=np.float32)

    def sum_blocks(first: int, end: int, weigh: wp.Launch) -> None:
        weigh.launch()
        part = rows[first * _BLOCK : end * _BLOCK].reshape(-1, _BLOCK, width)
        np.matmul(part.transpose(0, 2, 1), part, out=products[first:end])

    parts = []
    for first, end in shares(blocks, max(1, min(cores(), blocks // _BLOCKS_PER_THREAD))):
        samples = (len(rows) if end == blocks else end * _BLOCK) - first * _BLOCK
        weigh = wp.launch(weigh_kernel(), samples, [first * _BLOCK, arrays], device="cpu", record_cmd=True)
        parts.append(partial(sum_blocks, first, end, weigh))
    Split(parts)()
    rest = rows[blocks * _BLOCK :].astype(float)
    total = products.sum(axis=0, dtype=float) + rest.T @ rest
    return total[1:, 1:], total[0, 1:]
