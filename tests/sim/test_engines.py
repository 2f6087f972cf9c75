"""What must hold on either engine, and between them."""

from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest
import warp as wp

import servowarp as sw
from servowarp.files import DATA
from tests.robots import ENGINES, make, trajectory, wiggle

NOMINAL = sw.Bam(servo="xl330", firmware_kp=200, delay=0.02)
SAGGING = sw.Battery(voltage=7.0, drop_gain=0.2)


@pytest.mark.parametrize("actuator", ["pd", "bam"])
def test_the_engines_agree_within_a_milliradian_over_half_a_second(actuator):
    runs = [trajectory(make(actuator=actuator, engine=engine, worlds=2), 25, 0.03) for engine in ENGINES]
    np.testing.assert_allclose(*runs, rtol=0, atol=1e-3)


@pytest.mark.parametrize("substeps", [1, 2, 3, 4])
def test_the_graph_equals_eager_launches(substeps):
    servo = sw.Bam(servo="sts3032", delay=(0.0, 0.02), gain_scale=sw.Range(low=0.5, high=1, per="step"))
    runs = []
    for graph in (True, False):
        sim = make(
            actuator=servo, battery=SAGGING, engine="mjwarp", worlds=2, substeps=substeps, graph=graph, feet=sw.Feet()
        )
        before = trajectory(sim, 5)
        sim.reset([1])
        runs.append((before, trajectory(sim, 3), sim.feet.air_steps.numpy(), sim.feet.contact_steps.numpy()))
        assert (any(replay.graph for replay in sim.engine.replays.values())) == graph
    for replayed, eager in zip(*runs, strict=True):
        np.testing.assert_allclose(replayed, eager, rtol=0, atol=0 if sim.device.is_cpu else 1e-4)


def test_a_replayed_step_neither_allocates_nor_reads_back(monkeypatch):
    sim = make(actuator="bam", engine="mjwarp", worlds=2, feet=sw.Feet())
    trajectory(sim, 2)
    before = sim.qpos.numpy().copy()
    with monkeypatch.context() as patch:
        for owner, name in ((wp.array, "__init__"), (wp.array, "numpy"), (wp, "launch")):
            patch.setattr(owner, name, lambda *args, name=name, **kwargs: pytest.fail(f"{name} was called"))
        sim.engine.run(sim._run_step)
    assert (sim.qpos.numpy() != before).any()


@pytest.mark.parametrize("engine", ENGINES)
def test_per_world_values_are_apart_and_can_change_after_capture(engine):
    sim = make(actuator=NOMINAL, engine=engine, worlds=2)
    assert np.ptp(trajectory(sim, 3), axis=1).max() < 1e-5
    sim.drive.plan.groups[0].actuator.friction_scale.assign(np.array([[1.0], [5.0]]).repeat(14, axis=1))
    assert np.ptp(trajectory(sim, 5), axis=1).max() > 1e-2
    friction = sim.engine.per_world("dof_frictionloss").numpy()
    assert (friction[1, 6:] > friction[0, 6:]).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_model_field_set_after_capture_takes_effect(engine):
    sim = make(actuator=NOMINAL, engine=engine, worlds=2)
    trajectory(sim, 3)
    masses = np.tile(sim.model.body_mass, (2, 1))
    masses[1, sim.model.body("jaw_soft").id] *= 2
    sim.set_model_field("body_mass", masses)
    sim.reset()
    run = trajectory(sim, 8)
    np.testing.assert_allclose(run[:, 0], trajectory(make(actuator=NOMINAL, engine=engine), 8)[:, 0], atol=1e-4)
    assert np.ptp(run, axis=1).max() > 1e-2


@pytest.mark.parametrize("engine", ENGINES)
def test_a_randomised_world_matches_a_model_compiled_with_its_values(engine):
    varied = [
        sw.Randomize(quantity="mass", names="trunk_base|jaw_soft", by=(0.5, 2)),
        sw.Randomize(quantity="com", names="trunk_base", by=(-0.01, 0.01)),
    ]
    sim = make(actuator=NOMINAL.replace(armature_scale=(0.5, 3)), engine=engine, worlds=2, randomize=varied)
    sim.reset([1])
    mass, centre, armature = (
        sim.engine.per_world(name).numpy()[1] for name in ("body_mass", "body_ipos", "dof_armature")
    )

    def build_in(spec):
        for index, body in enumerate(spec.bodies[1:], start=1):
            body.fullinertia = body.fullinertia * mass[index] / body.mass
            body.mass, body.ipos = mass[index], centre.reshape(-1, 3)[index]

    servo = NOMINAL.replace(servo=sw.load_servo("xl330").replace(armature=float(armature[-1])))
    twin = sw.Sim(sw.SimConfig(actuator=servo, engine=engine), build_in)
    for name in ("dof_invweight0", "body_invweight0", "body_subtreemass"):
        np.testing.assert_allclose(sim.engine.per_world(name).numpy()[1], getattr(twin.model, name).ravel(), rtol=1e-3)
    np.testing.assert_allclose(
        trajectory(sim, 8)[:, 1], trajectory(twin, 8)[:, 0], atol=1e-7 if engine == "mujoco" else 1e-4
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_crashed_then_reset_world_is_fresh_and_its_neighbour_untouched(engine, caplog, capfd):
    crashed, calm = (make(actuator=NOMINAL, battery=SAGGING, engine=engine, worlds=2, feet=sw.Feet()) for _ in range(2))
    fresh = trajectory(calm, 6)
    trajectory(crashed, 4)
    crashed.qvel.assign(crashed.qvel.numpy() * [[np.nan], [1]])
    crashed.data("qfrc_applied").assign(np.array([[1.0], [0.0]]).repeat(20, axis=1))
    for step in (4, 5):
        crashed.step(wiggle(crashed, step))
    assert crashed.health().diverged.tolist() == [True, False]
    if crashed.device.is_cpu:
        assert caplog.text.count("1 of 2 worlds diverged") == 1
    assert "WARNING" not in "".join(capfd.readouterr())

    crashed.reset([0])
    assert crashed.health().ok.all() and not crashed.readouts.torque.numpy()[0].any()
    after, exact = trajectory(crashed, 6), 0 if crashed.device.is_cpu else 1e-4
    np.testing.assert_allclose(after[:, 0], fresh[:, 0], rtol=0, atol=exact)
    np.testing.assert_allclose(after[:, 1], trajectory(calm, 6)[:, 1], rtol=0, atol=exact)


def test_mjwarp_reports_a_contact_overflow_without_printing(capfd):
    sim = make(engine="mjwarp", worlds=2, max_contacts=1)
    trajectory(sim, 5, 0.0)
    assert sim.health().overflowed.any() and "max_contacts" in str(sim.health())
    assert "overflow" not in capfd.readouterr().out


def test_mujoco_reports_running_out_of_constraint_memory():
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(DATA / "microduck.xml")))
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_step(model, data)  # still in the air
    sim = sw.Sim(sw.SimConfig(engine="mujoco"), lambda spec: setattr(spec, "memory", int(data.maxuse_arena * 1.1)))
    trajectory(sim, 10, 0.0)
    assert sim.health().overflowed.all()


def test_auto_says_which_engine_it_took(caplog):
    with caplog.at_level("INFO", logger="servowarp"):
        sim = make(engine="auto")
    assert sim.config.engine == ("mjwarp" if wp.is_cuda_available() else "mujoco")
    assert f"engine {sim.config.engine}: " in caplog.text


def test_the_mujoco_engines_arrays_are_shared_not_copied():
    sim = make(worlds=3)
    assert np.shares_memory(sim.qpos.numpy(), sim.engine.batch.bind("qpos"))
    assert sim.data("xpos").ptr == sim.engine.batch.bind("xpos").ctypes.data


@pytest.mark.parametrize("engine", ENGINES)
def test_a_geoms_size_in_one_world_moves_its_collision_bound(engine):
    sim = make(engine=engine, worlds=2)
    geom = next(g for g in range(sim.model.ngeom) if sim.model.geom_type[g] == mujoco.mjtGeom.mjGEOM_BOX)
    sizes = np.stack([sim.model.geom_size] * 2)
    sizes[0, geom] *= 3
    sim.set_model_field("geom_size", sizes)
    bounds = sim.engine.per_world("geom_rbound").numpy()[:, geom]
    np.testing.assert_allclose(bounds, np.linalg.norm(sizes[:, geom], axis=1), rtol=1e-5)


def test_kernels_split_over_threads_change_nothing():
    one, three = (make(actuator="bam", worlds=770, threads=threads) for threads in (1, 3))
    assert (one.engine.threads, three.engine.threads) == (1, 3)
    np.testing.assert_array_equal(trajectory(one, 3), trajectory(three, 3))


def test_sims_in_two_threads_do_not_disturb_each_other():
    sims = [make(actuator="bam", threads=1) for _ in range(5)]
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda sim: trajectory(sim, 10), sims[1:]))
    np.testing.assert_array_equal(runs, [trajectory(sims[0], 10)] * 4)
