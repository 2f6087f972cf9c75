import numpy as np
import pytest

import servowarp as sw
from servowarp import probes
from servowarp.probes.experiments.ablation import INGREDIENTS, blend
from servowarp.reports import publish
from servowarp.sim.setups import make_setups
from tests.robots import trajectory

SIDES = make_setups(worlds=2, engine="mujoco")


def run(config):
    return trajectory(sw.Sim(config), 25)


@pytest.mark.parametrize(("side", "taken"), [("pd", ()), ("bam", INGREDIENTS)])
def test_the_blend_ends_in_pd_and_in_bam(side, taken):
    np.testing.assert_allclose(run(blend(*SIDES.values(), taken)), run(SIDES[side]), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", INGREDIENTS)
def test_every_ingredient_acts_on_either_side(name):
    for side, taken in (("pd", {name}), ("bam", {*INGREDIENTS} - {name})):
        assert np.abs(run(blend(*SIDES.values(), taken)) - run(SIDES[side])).max() > 1e-4


def test_stiffness_decides_the_fall_and_delay_the_latency(tmp_path):
    short = {"home": {"duration": 2.0}, "step": {"frequencies": [8], "settle": 0.1, "duration": 0.4}}
    result = probes.ablation(worlds=4, engine="mujoco", **short)
    results = result.results
    assert (
        len(results) == 12 and results["bam"]["fall_fraction"] == 1 and results["bam-stiffness"]["fall_fraction"] == 0
    )
    assert (
        "mean_fall_time_s" in results["bam-stiffness"]["changed"]
        and "worst_sag_rad" in results["pd+stiffness"]["changed"]
    )
    assert "latency_s" in results["pd+delay"]["changed"] and "latency_s" not in results["pd+friction"]["changed"]
    publish(result, tmp_path)
    assert "bam-stiffness" in (tmp_path / "report.html").read_text("utf-8")


def test_it_needs_one_pd_and_one_bam():
    with pytest.raises(sw.ServowarpError, match="one pd and one bam"):
        probes.ablation(["pd", "matched_pd"], worlds=1, engine="mujoco")
