"""Targets in and controls out, without torch where it can be: its calls cost more than our kernels do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch


def _side_by_side(tensor: torch.Tensor, ids: list[int]) -> torch.Tensor | None:
    """A view of these columns, if they are neighbours, as they mostly are."""
    return tensor[:, ids[0] : ids[0] + len(ids)] if ids == list(range(ids[0], ids[0] + len(ids))) else None


def target_copier(source: torch.Tensor, ids: list[int], destination: torch.Tensor) -> Callable[[], Any]:
    view = _side_by_side(source, ids)
    if view is None:
        return partial(torch.index_select, source, 1, torch.tensor(ids, device=source.device), out=destination)
    if source.is_cpu:
        return partial(np.copyto, destination.numpy(), view.numpy())
    return partial(destination.copy_, view)


def ctrl_reader(ctrl: torch.Tensor, ids: list[int], entity_data: Any) -> Callable[[], torch.Tensor]:
    """What `compute` returns. Our kernels have written `ctrl` already, so mjlab need not write a view of it back."""
    view = _side_by_side(ctrl, ids)
    if view is None:
        return partial(ctrl.index_select, 1, torch.tensor(ids, device=ctrl.device))
    write = entity_data.write_ctrl

    def write_unless_ours(ctrl: torch.Tensor, *arguments: Any, **options: Any) -> None:
        if ctrl is not view:
            write(ctrl, *arguments, **options)

    entity_data.write_ctrl = write_unless_ours
    return lambda: view
