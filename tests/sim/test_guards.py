"""Uses of a `Sim` that would go wrong in silence, or hang."""

import copy
import os
import pickle
import subprocess
import sys
import threading

import mujoco
import numpy as np
import pytest
import torch
import warp as wp

import servowarp as sw
from tests.robots import chain, make, pendulum


def test_a_mask_of_0s_and_1s_is_not_taken_for_indices(tmp_path):
    sim = make(pendulum(tmp_path), sw.PD(kp=5), worlds=4)
    sim.step([1.0])
    for mask in (np.array([0, 0, 0, 1]), [1, 1, 1, 1], torch.zeros(4, dtype=torch.uint8)):
        with pytest.raises(sw.ServowarpError, match="indices or a mask"):
            sim.reset(mask)
    sim.reset([0, 1])
    assert (sim.qpos.numpy()[:, 0] == 0).tolist() == [True, True, False, False]


@pytest.mark.parametrize("word", ["off", ["on", "off", "on"], None, np.nan])
def test_torque_is_switched_by_booleans_alone(tmp_path, word):
    with pytest.raises(sw.ServowarpError, match="True or False"):
        make(chain(tmp_path)).set_torque(word)


def test_bfloat16_targets_are_taken(tmp_path):
    sim = make(chain(tmp_path))
    sim.step(torch.tensor([0.5, -0.25, 1], dtype=torch.bfloat16))
    assert sim.drive.targets.numpy().tolist() == [[0.5, -0.25, 1]]


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_pickling_points_to_saved_states(tmp_path, duplicate):
    with pytest.raises(sw.ServowarpError, match="get_state"):
        duplicate(make(chain(tmp_path)))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are always Unicode")
def test_a_robot_with_a_latin_1_name_gets_one_message(tmp_path):
    path = tmp_path / os.fsdecode(b"b\xe9quille.xml")
    os.rename(chain(tmp_path), path)
    with pytest.raises(sw.ServowarpError, match="not UTF-8"):
        make(path)


def test_mujocos_logging_is_restored_after_steps_in_several_threads(tmp_path):
    first, second = (make(chain(tmp_path), threads=1).engine for _ in range(2))
    inside, may_leave = threading.Event(), threading.Event()
    other = threading.Thread(target=first.run, args=[lambda: (inside.set(), may_leave.wait())])
    other.start()
    inside.wait()
    second.run(lambda: (may_leave.set(), other.join()))  # the first to enter leaves first
    assert mujoco.MjLogConfig.get().logto_console


FORK = """
import gc, os, sys
import servowarp as sw
sim = sw.Sim(sw.SimConfig(robot=sys.argv[1], actuator="pd", engine="mujoco", worlds=4, threads=2))
sim.step(sim.home)
if os.fork() == 0:
    try:
        sim.step(sim.home)
    except sw.ServowarpError as error:
        print(error, flush=True)
    del sim
    gc.collect()
    os._exit(0)
os.wait()
sim.step(sim.home)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_is_told_and_does_not_hang(tmp_path):
    done = subprocess.run([sys.executable, "-c", FORK, chain(tmp_path)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "before the process forked" in done.stdout


@pytest.mark.parametrize("shape", [(4, 1), (1, 4)])
def test_nor_is_a_column_or_a_row_of_them(tmp_path, shape):
    sim = make(pendulum(tmp_path), sw.PD(kp=5), worlds=4)
    with pytest.raises(sw.ServowarpError, match="for a mask, give booleans"):
        sim.reset(np.reshape([0, 0, 0, 1], shape))


def test_bfloat16_in_a_warp_array_is_read_as_numbers(tmp_path):
    sim = make(chain(tmp_path))
    sim.step(wp.from_torch(torch.tensor([[0.125, -0.25, 0.5]], dtype=torch.bfloat16)))
    assert sim.drive.targets.numpy().tolist() == [[0.125, -0.25, 0.5]]
    with pytest.raises(sw.ServowarpError, match="rectangular array"):
        sim.step([torch.zeros(3, requires_grad=True)])
    with pytest.raises(sw.ServowarpError, match="must have shape"):
        sim.set_model_field("body_mass", 1.0)


BUSY_FORK = """
import os, mujoco
from servowarp.sim.engines.mujoco_engine import QUIET
QUIET.__enter__()  # as another thread does while it steps
if os.fork() == 0:
    os._exit(not mujoco.MjLogConfig.get().logto_console)
assert os.wait()[1] == 0 and not mujoco.MjLogConfig.get().logto_console
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_child_that_is_forked_during_a_step_has_mujocos_log_back():
    subprocess.run([sys.executable, "-c", BUSY_FORK], check=True, timeout=300)
