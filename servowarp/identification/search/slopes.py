"""The normal equations of a reweighted Gauss-Newton step, from the residuals at a point and beside it."""

from functools import partial
from typing import Any

import numpy as np
import warp as wp

from servowarp.runtime.kernels import Floats1D, kernel, non_negative
from servowarp.runtime.simd import LANES
from servowarp.runtime.threads import Split, cores, shares

_BLOCK = 256  # samples that are summed in float32. BLAS starts no threads of its own for so few
_BLOCKS_PER_THREAD = 32

# A row is cut into vectors, whose arithmetic the compiler does in SIMD by itself.
Lanes: Any = wp.types.vector(LANES, wp.float32)
Row: Any = wp.array(dtype=Lanes)
Rows: Any = wp.array2d(dtype=Lanes)


@kernel
def _weigh(first_sample: int, inverse_steps: Row, weights: Floats1D, span: float, floor: float, rows: Rows) -> None:
    """Turn a sample's row into its residual and its slopes, times the root of its weight."""
    sample = non_negative(first_sample + wp.tid())
    residual, squares = rows[sample, 0][0], float(0.0)
    for part in range(rows.shape[1]):
        slopes = wp.cw_mul(rows[sample, part] - Lanes(residual), inverse_steps[part])
        squares += wp.dot(slopes, slopes)
    # Dividing by |residual| makes squares act as absolute values. Dividing by the slope as well
    # quiets the few samples that a slip makes wildly sensitive.
    root = wp.sqrt(weights[sample] / (wp.max(wp.abs(residual), floor) + span * wp.sqrt(squares)))
    for part in range(rows.shape[1]):
        weighted = wp.cw_mul(rows[sample, part] - Lanes(residual), inverse_steps[part]) * root
        if part == 0:
            weighted[0] = residual * root
        rows[sample, part] = weighted


def normal_equations(
    rows: np.ndarray, steps: np.ndarray, weights: np.ndarray, span: float, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums of slope × slope and of slope × residual. It may overwrite `rows`.

    `rows` are (samples, columns): the residuals at a point, then after each of `steps`, then any that do not count.
    No residual counts as smaller than `floor`.
    """
    if rows.shape[1] % LANES:
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % LANES)))
    blocks, width, used = len(rows) // _BLOCK, rows.shape[1], slice(1, 1 + len(steps))
    inverse_steps = np.zeros(width, dtype=np.float32)
    inverse_steps[used] = 1 / steps
    arguments = [
        _shared(inverse_steps, Lanes, (width // LANES,)),
        _shared(weights, wp.float32, weights.shape),
        span,
        floor,
        _shared(rows, Lanes, (len(rows), width // LANES)),
    ]
    products = np.empty((blocks, width, width), dtype=np.float32)

    def sum_blocks(first: int, end: int, weigh: wp.Launch) -> None:
        weigh.launch()
        part = rows[first * _BLOCK : end * _BLOCK].reshape(-1, _BLOCK, width)
        np.matmul(part.transpose(0, 2, 1), part, out=products[first:end])

    parts = []
    for first, end in shares(blocks, max(1, min(cores(), blocks // _BLOCKS_PER_THREAD))):
        samples = (len(rows) if end == blocks else end * _BLOCK) - first * _BLOCK
        weigh = wp.launch(_weigh, samples, [first * _BLOCK, *arguments], device="cpu", record_cmd=True)
        parts.append(partial(sum_blocks, first, end, weigh))
    Split(parts)()
    rest = rows[blocks * _BLOCK :].astype(float)
    total = products.sum(axis=0, dtype=float) + rest.T @ rest
    return total[used, used], total[0, used]


def _shared(values: np.ndarray, dtype: Any, shape: tuple[int, ...]) -> wp.array:
    assert values.dtype == np.float32 and values.flags.c_contiguous
    return wp.array(ptr=values.ctypes.data, dtype=dtype, shape=shape, device="cpu")
