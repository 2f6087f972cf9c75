import json

import mujoco
import numpy as np
import pytest

import servowarp as sw
from servowarp.export import export_servo
from tests.robots import make, pendulum

ROBOT = """<mujoco><include file="actuator.xml"/><option timestep="0.005" integrator="implicitfast"/>
<worldbody><body><joint name="arm" class="{name}" axis="0 1 0"/>
<inertial pos="0 0 -0.1" mass="0.15" diaginertia="1e-12 1e-12 1e-12"/></body></worldbody>
<actuator><{kind} class="{name}" joint="arm"/></actuator></mujoco>"""


@pytest.mark.parametrize("native", ["position", "dcmotor"])
def test_the_stated_error_holds_on_a_pendulum_that_the_export_never_saw(tmp_path, native):
    found = export_servo("xl330", kp=200, voltage=7.4, timestep=0.005, native=native).results
    model = mujoco.MjModel.from_xml_string(
        ROBOT.format(name="xl330", kind=native), {"actuator.xml": found["mjcf"].encode()}
    )
    data, errors = mujoco.MjData(model), []
    sim = make(pendulum(tmp_path, mass=0.15), sw.Bam(servo="xl330", firmware_kp=200), battery=sw.Battery(voltage=7.4))
    for target in 0.6 * np.sin(np.arange(200) * 0.11):
        data.ctrl[0] = target
        mujoco.mj_step(model, data, 4)
        sim.step([target])
        errors.append(abs(data.qpos[0] - sim.qpos.numpy()[0, 0]))
    assert found["mae_rad"] / 3 < np.mean(errors) < 3 * found["mae_rad"] < 0.1
    assert found["mae_rad"] < found["candidates"][native]["unfitted_mae_rad"]


def test_the_command_writes_its_files_and_its_result_repeats_it(servowarp, tmp_path):
    assert servowarp("export", "--servo", "mx64", "--model", "m1", "--native", "position", "--timestep", 0.01)[0] == 0
    assert servowarp("export", "--config", "runs/export/result.json", "--out", "again")[0] == 0
    first, again = (json.loads((tmp_path / folder / "result.json").read_text()) for folder in ("runs/export", "again"))
    assert first == again and (tmp_path / "again/actuator.xml").read_text() == first["results"]["mjcf"]
    # m1 is linear below saturation, so MuJoCo's own actuator can all but equal it.
    assert first["results"]["mae_rad"] < 0.003


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--servo"),
        (["--servo", "erob80_50"], "give --kp"),
        (["xl330"], "--servo NAME"),
        (["--servo", "mx64", "--kp", -1], "kp"),
    ],
)
def test_a_mistake_is_named(servowarp, arguments, message):
    status, _, errors = servowarp("export", *arguments)
    assert status == 2 and message in errors
