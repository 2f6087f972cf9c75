"""Joints in neighbouring columns, which a CPU can step several at a time with SIMD.

Warp has no such loop, so `over_run` puts a few lines of C++ around a function written in Warp.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import warp as wp

from servowarp.actuators.base import Bus
from servowarp.runtime.kernels import Arguments, non_negative, records

_SIMD_LOOP = """
#ifndef __CUDA_ARCH__
{strides}
#pragma clang loop vectorize(assume_safety) {width} interleave_count(1) unroll(disable)
for (int i = 0; i < count; ++i) {body}(on, world, joint + i, column + i, shared);
#endif
"""


@wp.struct
class Run:
    joint: int  # the first one's place in its group
    column: int  # and in the arrays of the bus
    length: int


Runs: Any = wp.array(dtype=Run)


def find_runs(columns: Sequence[int], kinds: Sequence[Any] | None = None) -> np.ndarray:
    """`Run` records that cover the joints in order. Joints of different `kinds` never share one."""
    neighbours = groupby(range(len(columns)), lambda joint: (columns[joint] - joint, kinds and kinds[joint]))
    runs = [list(joints) for _, joints in neighbours]
    table = records(Run, len(runs))
    table[:] = [(run[0], columns[run[0]], len(run)) for run in runs]
    return table


def thread_per_joint(device: Any) -> bool:
    return bool(device.is_cuda)


def group_arguments(bus: Bus) -> dict[str, Any]:
    """What every group's step needs. Its runs are as long as can be on a CPU, and of one joint each on a GPU."""
    columns = bus.addresses["column"].tolist()
    return {
        "runs": find_runs(columns, columns if thread_per_joint(bus.host.device) else None),
        "dofs": bus.addresses["dof"],
        "controls": bus.addresses["ctrl"],
        "command": bus.command,
        "position": bus.position,
        "velocity": bus.velocity,
        "enabled": bus.enabled,
    }


@wp.func_native("#ifdef __CUDA_ARCH__\nreturn true;\n#else\nreturn false;\n#endif\n")
def _on_gpu() -> bool: ...  # type: ignore[empty-body]


def over_run(arguments: type[Arguments], body: Any, wide: bool = False) -> Any:
    """Turn the `wp.func` `body(on, world, joint, column, shared)` into `(on, world, run, shared)`, for each joint.

    `on` holds the `arguments`, and `shared` is any value. No joint may touch what another one writes.
    `wide` takes 16 joints at a time, not 4: for a long chain of arithmetic with few loads and stores.
    Calls into the C library stay scalar. On Warp 1.12 a long function that the body calls must have no other caller
    in the module, or it is not inlined, and the compiler warns that it left the loop scalar.
    """
    # Warp knows strides only at run time. `Arguments.pack` has checked these.
    strides = (f"on.{name}.strides[{ndim - 1}] = sizeof(*on.{name}.data);" for name, ndim in arguments.arrays.items())
    width = "vectorize_width(16) vectorize_predicate(enable)" if wide else "vectorize_width(4)"

    @wp.func_native(_SIMD_LOOP.format(strides="\n".join(strides), width=width, body=body.native_func))
    def simd_loop(on: Any, world: int, joint: int, column: int, count: int, shared: Any): ...  # type: ignore[no-untyped-def]

    @wp.func
    def loop(on: Any, world: int, run: Run, shared: Any) -> None:
        joint, column = non_negative(run.joint), non_negative(run.column)
        if _on_gpu():  # this branch comes first so that Warp emits the body before the C++ that names it
            for i in range(run.length):
                body(on, world, joint + i, column + i, shared)
        else:
            simd_loop(on, world, joint, column, run.length, shared)

    return loop
