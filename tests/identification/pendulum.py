"""A log's rig as a MuJoCo robot, played through Sim: the reference for the fitter's own rollout."""

import math

import numpy as np

import servowarp as sw
from servowarp.identification.rollouts.pendulum import Bench, commands, start_velocity
from servowarp.logs.log import GRAVITY


def pendulum_xml(rig, q_offset):
    # Tilted gravity stands for a rig whose zero is off.
    gravity = f"{GRAVITY * math.sin(q_offset)} 0 {-GRAVITY * math.cos(q_offset)}"
    arm = f'<geom type="capsule" size="1e-5" fromto="0 0 0 0 0 {-rig.length}" mass="{rig.arm_mass}"/>'
    return f"""<mujoco><option gravity="{gravity}" integrator="implicitfast"/>
    <worldbody><body><joint name="shaft" axis="0 1 0"/>
    <geom size="1e-4" pos="0 0 {-rig.length}" mass="{rig.mass}"/>{arm}</body></worldbody>
    <actuator><position joint="shaft"/></actuator></mujoco>"""


def pendulum_sim(folder, rig, servo, timestep=0.005, worlds=1, **bam):
    robot = folder / "pendulum.xml"
    robot.write_text(pendulum_xml(rig, sw.load_servo(servo).q_offset))
    return sw.Sim(
        sw.SimConfig(
            robot=robot,
            actuator=sw.Bam(servo=servo, firmware_kp=rig.kp, **bam),
            battery=sw.Battery(voltage=rig.voltage),
            timestep=timestep,
            substeps=1,
            worlds=worlds,
            engine="mujoco",
        )
    )


def distance_from_sim(folder, log, servo, timestep=0.005):
    """The mean distance in rad between Sim's motion and the fitter's."""
    sim = pendulum_sim(folder, log.rig, servo, timestep)
    sim.reset(qpos=[log.position[0]], qvel=[start_velocity(log)])
    motion = [log.position[0]]
    for target, enabled in zip(*commands(log, timestep), strict=True):
        sim.set_torque(enabled)
        sim.step(np.array([target]))
        motion.append(sim.qpos.numpy()[0, 0])
    known = np.isfinite(log.position)
    ours = log.position[known] + Bench([log], timestep).residuals([sw.load_servo(servo)])[0]
    return np.abs(np.interp(log.time[known], np.arange(len(motion)) * timestep, motion) - ours).mean()
