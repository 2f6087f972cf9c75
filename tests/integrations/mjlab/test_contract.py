"""Our observations for a policy that mjlab exported are mjlab's own."""

import contextlib
import io
import runpy
from importlib.resources import files

import mujoco
import numpy as np
import pytest
import torch
from mjlab.actuator import BuiltinPositionActuatorCfg
from mjlab.entity import EntityArticulationInfoCfg, EntityCfg
from mjlab.envs import ManagerBasedRlEnv, ManagerBasedRlEnvCfg, mdp
from mjlab.managers.observation_manager import ObservationGroupCfg, ObservationTermCfg
from mjlab.scene import SceneCfg
from mjlab.sim import MujocoCfg, SimulationCfg

from servowarp import Sim, SimConfig
from servowarp.policies.binding import bind
from servowarp.policies.observations import Observer
from servowarp.policies.policy import Policy
from tests.policies.helpers import quadruped, steady

# By its path, since `mjlab.rl` imports a trainer that is not needed here.
EXPORTER = runpy.run_path(str(files("mjlab") / "rl" / "exporter_utils.py"))
WORLDS = 3
TWIST = np.linspace(-1, 1, 3 * WORLDS).reshape(WORLDS, 3)  # mjlab's own command term imports the trainer too
EXTRAS = {
    "base_ang_vel": {"scale": 0.25, "history": 3},
    "joint_pos": {"history": 2},
    "joint_vel": {"scale": 0.05, "clip": (-1.0, 2.0)},
    "actions": {"history": 4},
    "command": {"scale": (2.0, 2.0, 0.25)},
}


def velocity_env(robot, extras):
    def term(name, func, **params):
        more = {key.replace("history", "history_length"): value for key, value in extras.get(name, {}).items()}
        return name, ObservationTermCfg(func=func, params=params, **more)

    terms = [
        term("base_lin_vel", mdp.builtin_sensor, sensor_name="robot/imu_lin_vel"),
        term("base_ang_vel", mdp.builtin_sensor, sensor_name="robot/imu_ang_vel"),
        term("projected_gravity", mdp.projected_gravity),
        term("joint_pos", mdp.joint_pos_rel),
        term("joint_vel", mdp.joint_vel_rel),
        term("actions", mdp.last_action),
        term("command", lambda env: torch.tensor(TWIST, dtype=torch.float32)),
    ]
    entity = EntityCfg(
        spec_fn=lambda: mujoco.MjSpec.from_file(str(robot)),
        articulation=EntityArticulationInfoCfg(
            actuators=(BuiltinPositionActuatorCfg(target_names_expr=(".*",), stiffness=4.0, damping=0.1),)
        ),
        init_state=EntityCfg.InitialStateCfg(pos=(0, 0, 0.5), joint_pos={"tail": 0.3, "F.": 0.1, "R.": -0.2}),
    )
    action = mdp.JointPositionActionCfg(entity_name="robot", actuator_names=("R.", "F."), scale={"F.": 0.5, "R.": 0.25})
    config = ManagerBasedRlEnvCfg(
        decimation=4,
        episode_length_s=10.0,
        seed=0,
        scene=SceneCfg(num_envs=WORLDS, env_spacing=0.0, entities={"robot": entity}),
        sim=SimulationCfg(nconmax=16, njmax=96, mujoco=MujocoCfg(timestep=0.005)),
        actions={"joint_pos": action},
        observations={"actor": ObservationGroupCfg(dict(terms))},
    )
    with contextlib.redirect_stdout(io.StringIO()):
        return ManagerBasedRlEnv(config, "cpu")


@pytest.mark.parametrize("extras", [{}, EXTRAS], ids=["plain", "history, scale and clip"])
def test_observations_and_targets_equal_mjlabs(tmp_path, extras):
    robot = quadruped(tmp_path / "dog.xml", actuators=False)
    env = velocity_env(robot, extras)
    theirs = env.reset()[0]["actor"]
    path, metadata = (
        steady(tmp_path / "p.onnx", theirs.shape[1], metadata={}),
        EXPORTER["get_base_metadata"](env, "run"),
    )
    EXPORTER["attach_metadata_to_onnx"](str(path), metadata)
    lacking = {} if "observation_terms_scale" in metadata else {"terms": extras}  # mjlab 1.3 records none of these
    binding = bind(Policy(path, lacking), SimConfig(robot=robot, actuator="pd", worlds=WORLDS, engine="mjwarp"))
    sim, contract = Sim(binding.setup), binding.contract
    observe, action, random = Observer(contract, sim), np.zeros((WORLDS, 4)), np.random.default_rng(0)
    assert sim.control_dt == pytest.approx(env.step_dt) and {(g.kp, g.kv) for g in sim.config.groups} == {(4, 0.1)}

    for _ in range(8):
        sim.reset(qpos=env.sim.data.qpos[:].numpy(), qvel=env.sim.data.qvel[:].numpy())
        ours = observe(action, TWIST)
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)
        env.sim.data.qvel[:, :6] = torch.tensor(random.normal(size=(WORLDS, 6)), dtype=torch.float32)
        action = random.normal(size=(WORLDS, 4))
        theirs = env.step(torch.tensor(action, dtype=torch.float32))[0]["actor"]
    pose, scale = (
        [table[name] for name in contract.joints] for table in (contract.default_pose, contract.action_scale)
    )
    np.testing.assert_allclose(pose + action * scale, env.scene["robot"].data.joint_pos_target[:, 1:], atol=1e-6)
