"""However joints fall into spans and SIMD lanes, each gets the same physics."""

import os
import re
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
import warp as wp

import servowarp as sw
from servowarp.identification.rollouts.base import as_candidates
from servowarp.identification.rollouts.pendulum import PendulumRollout
from servowarp.logs import read_logs
from servowarp.runtime import simd, tables
from servowarp.runtime.kernels import Real, Reals, Struct
from servowarp.runtime.simd import find_spans
from tests.kernels import MAKERS
from tests.robots import write

SERVO = sw.Bam(servo="xl330", delay=0.01)
BATTERY = sw.Battery(voltage=7.0)
NEEDS_SIMD = pytest.mark.skipif(os.environ.get("SERVOWARP_SIMD") == "0", reason="SIMD is switched off")
COMPILE = """
import warp as wp
from tests.kernels import made_kernels
for kernel in made_kernels():
    kernel.module.load(wp.get_device("cpu"), 1)
"""
REFUSED = """
import sys, numpy
from pathlib import Path
from servowarp.runtime import simd
from tests.runtime.test_simd import results
simd._LOOP += "this is not C++"
numpy.savez(sys.argv[1], **results(Path(sys.argv[1]).parent))
assert not simd.is_available()
"""


def pendulums(folder, numbers):
    """Separate arms, each with a load of its own. Their motors are listed backwards."""
    arms = "".join(
        f'<body><joint name="j{n}" axis="0 1 0"/><inertial pos="0.1 0 0" mass="{0.02 + 0.005 * n}" '
        'diaginertia="1e-6 1e-6 1e-6"/></body>'
        for n in numbers
    )
    motors = "".join(f'<motor joint="j{n}"/>' for n in reversed(numbers))
    option = '<option timestep="0.005" integrator="implicitfast" tolerance="0"/>'
    return write(folder, f"<mujoco>{option}<worldbody>{arms}</worldbody><actuator>{motors}</actuator></mujoco>")


def swing(folder, numbers, actuator=SERVO):
    """The state and every readout, as (steps, quantities, joints). Plain MuJoCo, which every supported stack has."""
    spec = mujoco.MjSpec.from_file(pendulums(folder, numbers))
    plan, model = sw.prepare(spec, actuator, BATTERY), spec.compile()
    data, rows = mujoco.MjData(model), []
    servos = sw.attach(plan, model, data)
    for step in range(32):
        servos.step(np.sin(step // 4 + np.array(numbers)))
        mujoco.mj_step(model, data)
        rows.append(np.vstack([data.qpos, *(array.numpy() for array in vars(servos.readouts).values())]))
    return np.array(rows)


@pytest.fixture(scope="module")
def each_alone(tmp_path_factory):
    return np.concatenate([swing(tmp_path_factory.mktemp("arm"), [n]) for n in range(19)], axis=-1)


def test_a_span_ends_at_a_gap_or_at_another_kind():
    assert find_spans([0, 1, 2, 5, 6, 9]).tolist() == [(0, 0, 3), (3, 5, 2), (5, 9, 1)]
    assert find_spans([3, 4, 5, 6], "aaba").tolist() == [(0, 3, 2), (2, 5, 1), (3, 6, 1)]


@pytest.mark.parametrize("count", [2, 4, 5, 8, 15, 16, 17, 19])
def test_joints_side_by_side_move_as_each_does_alone(tmp_path, each_alone, count):
    np.testing.assert_allclose(swing(tmp_path, range(count)), each_alone[..., :count], rtol=0, atol=1e-9)


def test_interleaved_groups_do_not_disturb_each_other(tmp_path, each_alone):
    others = [0, 2, 8, 9, 18]
    ours = [n for n in range(19) if n not in others]
    other_servo = sw.Bam(servo="xl330", model="m4", firmware_kp=100, delay=0.02)
    groups = [SERVO.replace(joints=[f"j{n}" for n in ours]), other_servo.replace(joints=[f"j{n}" for n in others])]
    mixed = swing(tmp_path, range(19), groups)
    np.testing.assert_allclose(mixed[..., ours], each_alone[..., ours], rtol=0, atol=1e-9)
    np.testing.assert_allclose(mixed[..., others], swing(tmp_path, others, other_servo), rtol=0, atol=1e-9)


def test_a_scattered_pd_group_moves_as_its_joints_do_alone(tmp_path):
    pd, ours = sw.PD(kp=2.0, kv=0.01, torque_limit=0.5), [0, 2, 3, 4, 5, 6, 8]
    groups = [pd.replace(joints=[f"j{n}" for n in ours]), SERVO.replace(joints=["j1", "j7"])]
    alone = np.concatenate([swing(tmp_path, [n], pd) for n in ours], axis=-1)
    np.testing.assert_allclose(swing(tmp_path, range(9), groups)[..., ours], alone, rtol=0, atol=1e-9)


def test_a_gpus_thread_for_each_joint_gives_the_same(tmp_path, each_alone, monkeypatch):
    monkeypatch.setattr(simd, "thread_per_item", lambda device: True)
    np.testing.assert_allclose(swing(tmp_path, range(19)), each_alone, rtol=0, atol=1e-9)


@NEEDS_SIMD
def test_no_loop_is_left_scalar_or_calls_the_c_library(tmp_path):
    """The compiler warns of a loop that it cannot vectorise, but only while it compiles: hence the empty cache."""
    environment = os.environ | {"WARP_CACHE_PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE], env=environment, capture_output=True, text=True, check=True)
    symbols = [re.findall(rb"\0_?(?:exp|log|pow)2?f?\0", path.read_bytes()) for path in tmp_path.rglob("*.o")]
    assert len(symbols) > len(MAKERS) and not any(symbols)
    assert "not vectorized" not in done.stdout + done.stderr


def results(folder):
    """A robot's steps, and the residuals of candidates on a log."""
    logs, _ = read_logs([Path(__file__).parents[1] / "stored/0.1/synthetic.json"])
    servos = [sw.load_servo("xl330").replace(friction_base=0.001 * n, command_delay=0.001 * n) for n in range(19)]
    return {"robot": swing(folder, range(19)), "fit": PendulumRollout(logs, 0.005).residuals(as_candidates(servos))}


@NEEDS_SIMD
def test_where_the_compiler_refuses_the_loop_it_is_said_and_the_results_are_the_same(tmp_path):
    path = tmp_path / "plain.npz"
    done = subprocess.run([sys.executable, "-c", REFUSED, path], capture_output=True, text=True, check=True)
    assert "SIMD is off" in done.stderr and simd.is_available()
    plain = np.load(path)
    for name, values in results(tmp_path).items():
        np.testing.assert_array_equal(plain[name], values)


class Example(Struct):
    values: Reals
    scale: Real


class Counter(Struct):
    count: int


def test_a_table_refuses_a_field_that_it_would_misread():
    with pytest.raises(TypeError, match="count is not"):
        tables.reader(Counter, wp.float32, ["count"])


def test_packing_refuses_what_the_loops_would_misread():
    values = wp.zeros((3, 4), dtype=wp.float32)
    with pytest.raises(TypeError, match="rows of values must be contiguous"):
        Example.pack(wp.float32, values.device, values=values[:, ::2], scale=1.0)
    with pytest.raises(TypeError, match="scale"):
        Example.pack(wp.float32, values.device, values=values)
