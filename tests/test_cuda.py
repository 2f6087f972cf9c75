"""Every kernel of the package compiles for CUDA, with or without a GPU."""

import importlib
import re
from pathlib import Path

import pytest
import warp as wp

import servowarp

ROOT = Path(servowarp.__file__).parent
WITH_KERNELS = sorted(
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in ROOT.rglob("*.py")
    if re.search(r"^\s*@(wp\.)?kernel\b", path.read_text("utf-8"), re.MULTILINE)
)


def test_the_search_finds_the_kernels():
    assert {
        "servowarp.actuators.builtin.bam_kernel",
        "servowarp.actuators.builtin.pd",
        "servowarp.sim.contacts.clock",
    } <= {*WITH_KERNELS}


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_compiles_for_cuda(name, tmp_path):
    if ".mjlab." in name:
        pytest.importorskip("mjlab")
    module = importlib.import_module(name)
    wp.compile_aot_module(module, arch=90, module_dir=tmp_path, use_ptx=True)
    (ptx,) = tmp_path.rglob("*.ptx")
    kernels = [value for value in vars(module).values() if isinstance(value, wp.Kernel) and value.module.name == name]
    assert kernels and all(re.search(rf"\.entry {kernel.key}_\w*forward", ptx.read_text()) for kernel in kernels)
