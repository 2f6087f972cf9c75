"""Getting the user's NumPy, torch or Warp values into our arrays."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import warp as wp

from servowarp.errors import ServowarpError
from servowarp.runtime.kernels import Mask, Reals, Struct, array_of, bind_jobs, kernel


class _Copy(Struct):
    source: Reals
    destination: Reals


_Copies = array_of(_Copy)


@kernel
def _copy_worlds(copies: _Copies, mask: Mask, wanted: bool) -> None:  # type: ignore[valid-type]
    world, job = wp.tid()
    if mask[world] == wanted:
        copy = copies[job]  # type: ignore[index]
        row = world % copy.source.shape[0]
        for i in range(copy.destination.shape[1]):
            copy.destination[world, i] = copy.source[row, i]


def world_copier(pairs: Iterable[tuple[wp.array, wp.array]], mask: wp.array, wanted: bool = True) -> Callable[[], None]:
    """One launch that copies each (source, destination) where `mask` equals `wanted`. One row serves every world."""
    copies = [_Copy.pack(source.dtype, mask.device, source=source, destination=to) for source, to in pairs if to.size]
    return bind_jobs(_copy_worlds, len(mask), copies, mask, wanted, device=mask.device)


def share(array: np.ndarray) -> wp.array:
    """A (worlds, n) view. From the pointer, since Warp would otherwise be free to copy in silence."""
    rows = array.reshape(len(array), array[0].size)
    if rows.dtype != np.float64:
        raise TypeError(f"only fields of real numbers can be shared, not {rows.dtype}")
    shared = wp.array(ptr=array.ctypes.data, dtype=wp.float64, shape=rows.shape, strides=rows.strides, device="cpu")
    shared.owner_array = array
    return shared


def on_gpu(values: Any) -> bool:
    return bool(values.device.is_cuda if isinstance(values, wp.array) else getattr(values, "is_cuda", False))


def _widened(tensor: Any) -> Any:
    """NumPy has no bfloat16."""
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def to_numpy(values: Any, what: str) -> np.ndarray:
    if isinstance(values, wp.array):
        if values.dtype is getattr(wp, "bfloat16", None):  # NumPy would get its bits as whole numbers
            narrow, values = values.contiguous(), wp.empty(values.shape, dtype=wp.float32, device=values.device)
            wp.utils.array_cast(narrow, values)
        return np.asarray(values) if values.device.is_cpu and values.size else values.numpy()  # the first is quicker
    if hasattr(values, "detach"):  # torch, without importing it
        return _widened(values).detach().cpu().numpy()
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError):  # the last two are torch's, for a list of tensors
        raise ServowarpError(f"{what} must be a rectangular array of numbers") from None


def to_cells(values: Any, shape: tuple[int, int], what: str) -> np.ndarray:
    """(worlds, joints) numbers from one number, from one for each world or each joint, or from one for each cell."""
    array, (worlds, joints) = to_numpy(values, what), shape
    if array.dtype.kind not in "fiu":
        raise ServowarpError(f"{what} must be numbers, got {values!r:.60}")
    if array.shape == (joints,) and worlds == joints > 1:
        raise ServowarpError(
            f"{what}: {joints} values could be for the worlds or for the joints; "
            f"give them the shape ({worlds}, 1) or (1, {joints})"
        )
    if array.shape not in ((), (joints,), (1, joints), (worlds, 1), shape):
        raise ServowarpError(
            f"{what} must be one number, or have shape ({joints},), ({worlds}, 1) or {shape}, got {array.shape}"
        )
    return np.broadcast_to(array, shape)


def load(destination: wp.array, values: Any, what: str) -> None:
    """Fill `destination` from (worlds, n) values, or from one row of n for all worlds.

    Values on the host must be finite. Those on the GPU stay there, and neither they nor captured ones are looked at.
    """
    worlds, width = destination.shape
    stays = on_gpu(values) if destination.device.is_cuda else destination.device.is_capturing
    if stays and tuple(values.shape) == (worlds, width):
        source = values if isinstance(values, wp.array) else wp.from_torch(_widened(values).detach())
        if source.dtype == destination.dtype:
            wp.copy(destination, source)
        else:
            wp.utils.array_cast(source.contiguous(), destination)
        return
    array = to_numpy(values, what)
    if array.shape not in ((worlds, width), (1, width), (width,)):
        raise ServowarpError(f"{what} must have shape ({worlds}, {width}) or ({width},), got {array.shape}")
    if array.dtype.kind not in "fiu":
        raise ServowarpError(f"{what} must be numbers, got {array.dtype}")
    if np.count_nonzero(np.isfinite(array)) < array.size:  # with cold caches, `all` takes several times as long
        world, column = np.argwhere(~np.isfinite(np.atleast_2d(array)))[0]
        raise ServowarpError(f"{what} hold NaN or infinity, first in world {world}, column {column}")
    if destination.device.is_cpu:
        np.asarray(destination)[:] = array
    else:
        destination.assign(np.broadcast_to(array, (worlds, width)))


def load_mask(mask: wp.array, worlds: Any) -> None:
    """Fill `mask` from None (all), one boolean per world, or world indices."""
    if worlds is None:
        mask.fill_(True)
        return
    if on_gpu(worlds) and not isinstance(worlds, wp.array):
        worlds = wp.from_torch(worlds.contiguous())
    if isinstance(worlds, wp.array) and worlds.dtype == wp.bool and worlds.shape == mask.shape:
        wp.copy(mask, worlds)
        return
    chosen, count = np.atleast_1d(to_numpy(worlds, "worlds")), len(mask)
    if chosen.dtype != bool:
        if chosen.size and (chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= count):
            raise ServowarpError(f"world indices must be whole numbers from 0 to {count - 1}")
        if chosen.size == count and chosen.max() <= 1 and len(np.unique(chosen)) < count:
            raise ServowarpError("these 0s and 1s could be indices or a mask; for a mask, give booleans")
        chosen = np.isin(np.arange(count), chosen)
    if chosen.shape != (count,):
        raise ServowarpError(f"a mask of worlds must have shape ({count},), got {chosen.shape}")
    mask.assign(chosen)
