"""The constants that a reset recomputes on `mjwarp`, beside C MuJoCo's `mj_setConst`."""

import copy

import mujoco
import numpy as np
import pytest

import servowarp as sw
from servowarp.sim.engines.inertia import is_plain_tree
from tests.robots import chain, make, write

EVERY_JOINT = """<mujoco><option integrator="implicitfast"/>
<default><geom type="box" size="0.05 0.02 0.01" pos="0.03 0.01 0" euler="10 20 30" contype="0"/>
  <joint armature="0.001" pos="0.01 0 0.02"/></default>
<worldbody><body name="post"><geom/></body>
  <body name="trunk" pos="0 0 1" euler="20 0 50"><freejoint/><geom/>
    <body name="pack" pos="0 0 0.1"><geom/></body>
    <body name="thigh" pos="0.1 0 0" euler="0 30 0">
      <joint name="hip" axis="0 1 1" ref="20"/><joint name="twist"/><geom/>
      <body name="shin" pos="0 0.1 0"><joint name="rail" type="slide" axis="1 0 1"/><geom/></body></body>
    <body name="tail" pos="-0.1 0 0" euler="5 0 70"><joint type="ball"/><geom/></body></body>
  <body name="door" pos="1 0 0"><joint name="door"/><geom/></body>
</worldbody><actuator><position joint="hip" kp="1"/></actuator></mujoco>"""
VARIED = [
    sw.Randomize(quantity="mass", names=".+", by=sw.Range(low=0.3, high=3, independent=True)),
    sw.Randomize(quantity="com", names=".+", by=sw.Range(low=-0.02, high=0.02, independent=True)),
]
TENDON = '<tendon><fixed name="belt" armature="0.01"><joint joint="elbow" coef="1"/></fixed></tendon>'


def assert_as_in_mujoco(sim, constants=("dof_invweight0", "body_invweight0", "body_subtreemass")):
    for world in range(sim.worlds):
        model = copy.copy(sim.model)
        model.body_sameframe[:] = model.body_simple[:] = 0  # shortcuts that a shifted centre of mass outdates
        for name in ("body_mass", "body_inertia", "body_ipos", "body_pos", "dof_armature"):
            getattr(model, name).flat = sim.engine.per_world(name).numpy()[world]
        mujoco.mj_setConst(model, mujoco.MjData(model))
        for name in constants:
            np.testing.assert_allclose(sim.engine.per_world(name).numpy()[world], getattr(model, name).ravel(), 2e-4)
        if hasattr(sim.engine.warp_model, "stat"):
            assert sim.engine.warp_model.stat.meaninertia.numpy()[world] == pytest.approx(model.stat.meaninertia, 1e-5)


def test_every_kind_of_joint_after_partial_resets_and_a_new_geometry(tmp_path):
    actuator = sw.PD(joints=["hip"], armature_scale=(0.5, 3))
    sim = make(write(tmp_path, EVERY_JOINT), actuator, "mjwarp", worlds=3, randomize=VARIED)
    assert is_plain_tree(sim.model)
    assert_as_in_mujoco(sim)
    for stretch in (1, 2):
        sim.set_model_field("body_pos", sim.model.body_pos * np.array([1, stretch, 3])[:, None, None])
        for world in range(3):
            sim.reset([world])
            assert_as_in_mujoco(sim)


def test_microduck():
    sim = make(actuator=sw.Bam(servo="xl330", armature_scale=(0.5, 3)), engine="mjwarp", worlds=2, randomize=VARIED)
    assert is_plain_tree(sim.model)
    assert_as_in_mujoco(sim)


def test_a_tendon_is_left_to_mujoco_warp(tmp_path):
    sim = make(chain(tmp_path, tail=TENDON), engine="mjwarp", worlds=2, randomize=VARIED)
    assert not is_plain_tree(sim.model)
    assert_as_in_mujoco(sim, ["dof_invweight0", "tendon_invweight0"])
