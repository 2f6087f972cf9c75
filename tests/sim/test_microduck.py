import json

import mujoco
import numpy as np
import pytest

from servowarp.files import DATA

MODEL = mujoco.MjModel.from_xml_path(str(DATA / "microduck.xml"))


def test_the_model_needs_no_file_and_weighs_what_the_robot_does():
    assert "file=" not in (DATA / "microduck.xml").read_text("utf-8")
    assert MODEL.body_mass.sum() == pytest.approx(0.7372, abs=1e-4)


def test_the_model_holds_the_published_parameters(real_data):
    source = json.loads((real_data / "microduck.json").read_text())
    for link in source["links"]:
        body, rotation = MODEL.body(link["name"]), np.zeros(9)
        mujoco.mju_quat2Mat(rotation, body.iquat)
        inertia = rotation.reshape(3, 3) * body.inertia @ rotation.reshape(3, 3).T
        assert MODEL.body(body.parentid[0]).name == (link["parent"] or "world")
        np.testing.assert_allclose(
            [*body.mass, *body.pos, *body.ipos], [link["mass"], *link["pos"], *link["com"]], atol=1e-9
        )
        np.testing.assert_allclose(body.quat, link["quat"], atol=1e-6)
        np.testing.assert_allclose(inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]], link["inertia"], atol=1e-9)
        if "joint" in link:
            np.testing.assert_allclose(MODEL.joint(link["joint"]["name"]).range, link["joint"]["range"])
    assert [MODEL.joint(j).name for j in range(1, MODEL.njnt)] == list(source["home"]["joints"])
    np.testing.assert_allclose(MODEL.key("home").qpos[7:], list(source["home"]["joints"].values()))
