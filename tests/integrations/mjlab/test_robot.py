import contextlib
import io
from pathlib import Path

import mujoco
import numpy as np
import torch
from mjlab.envs import ManagerBasedRlEnv, ManagerBasedRlEnvCfg, mdp
from mjlab.managers.observation_manager import ObservationGroupCfg, ObservationTermCfg
from mjlab.scene import SceneCfg
from mjlab.sim import MujocoCfg, SimulationCfg

import servowarp as sw
from servowarp.integrations.mjlab import entity_cfg

ARM = Path(__file__).parents[3] / "examples" / "arm.xml"
CONFIG = f"""robot = '{ARM}'
mass_scale = 1.2
zeros = {{elbow = 0.2}}
payload = {{hand = 0.2}}
battery = {{voltage = 9.0}}
[[actuator]]
type = "bam"
joints = ["shoulder", "wrist"]
servo = "sts3215"
firmware_kp = 16
[[actuator]]
type = "pd"
joints = ["elbow"]
kp = 5.0
kv = 0.2
armature = 0.01
damping = 0.1
frictionloss = 0.05
delay = 0.01
"""


def test_a_robots_toml_moves_in_mjlab_as_in_plain_mujoco(tmp_path):
    (path := tmp_path / "robot.toml").write_text(CONFIG)
    task = ManagerBasedRlEnvCfg(
        decimation=4,
        episode_length_s=10.0,
        scene=SceneCfg(num_envs=1, entities={"robot": entity_cfg(path)}),
        sim=SimulationCfg(mujoco=MujocoCfg(timestep=0.005)),
        actions={"joints": mdp.JointPositionActionCfg(entity_name="robot", actuator_names=(".*",))},
        observations={"actor": ObservationGroupCfg({"joints": ObservationTermCfg(func=mdp.joint_pos_rel)})},
    )
    with contextlib.redirect_stdout(io.StringIO()):
        env = ManagerBasedRlEnv(task, "cpu")
        env.reset()
    setup = sw.SimConfig.load(path)
    spec = setup.load_spec()
    plan, model = sw.prepare(spec, setup.groups, setup.battery), spec.compile()
    data, robot = mujoco.MjData(model), env.scene["robot"].data
    data.qpos = robot.joint_pos[0].numpy()
    servos = sw.attach(plan, model, data)
    for _ in range(15):
        env.step(torch.full((1, 3), -0.5))
        for _ in range(4):
            servos.step(robot.joint_pos_target[0].numpy())
            mujoco.mj_step(model, data)
    assert np.abs(data.qpos).min() > 0.1
    np.testing.assert_allclose(robot.joint_pos[0].numpy(), data.qpos, atol=2e-3)
