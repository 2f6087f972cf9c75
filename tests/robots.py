"""Small models for tests, and ways to run them."""

import numpy as np

import servowarp as sw

ENGINES = ["mujoco", "mjwarp"]
XL330 = sw.load_servo("xl330")
G = 9.81


def write(folder, xml, name="robot.xml"):
    (folder / name).write_text(xml, encoding="utf-8")
    return str(folder / name)


def pendulum(folder, *, mass=0.49, length=0.1, gravity=G, joint="", actuator='<motor joint="arm"/>', option=""):
    """A point mass that hangs straight down at q = 0."""
    return write(
        folder,
        f"""<mujoco><compiler angle="radian"/>
        <option timestep="0.005" integrator="implicitfast" gravity="0 0 {-gravity}" {option}/>
        <worldbody><body name="arm"><joint name="arm" axis="0 1 0" {joint}/>
          <inertial pos="0 0 {-length}" mass="{mass}" diaginertia="1e-12 1e-12 1e-12"/>
        </body></worldbody><actuator>{actuator}</actuator></mujoco>""",
    )


def chain(folder, actuators=None, tail=""):
    """Three links in a row, with a position servo on each unless told otherwise."""
    servos = "".join(f'<position joint="{name}" kp="5" kv="0.1"/>' for name in ("shoulder", "elbow", "wrist"))
    link = '<body name="{0}" pos="0.08 0 0"><joint name="{0}" axis="0 1 0"/><geom fromto="0 0 0 0.08 0 0"/>'
    return write(
        folder,
        f"""<mujoco><compiler angle="radian"/><option timestep="0.005" integrator="implicitfast"/>
        <default><joint armature="0.002" damping="0.01"/><geom type="capsule" size="0.01" mass="0.05"/></default>
        <worldbody>{"".join(link.format(name) for name in ("shoulder", "elbow", "wrist"))}
          <site name="tip"/></body></body></body></worldbody>
        <actuator>{servos if actuators is None else actuators}</actuator>{tail}</mujoco>""",
    )


def quadruped(folder, *, height=0, floor='type="plane" size="0 0 1"', actuator='position kp="8"', option="", tail=""):
    """Collision shapes only, and knees that cannot be straight. Its joints are `fl_hip`, `fl_knee` and so on."""
    places = {"fl": "0.08 0.05", "fr": "0.08 -0.05", "hl": "-0.08 0.05", "hr": "-0.08 -0.05"}
    legs = "".join(
        f"""<body pos="{place} 0"><joint name="{leg}_hip"/><geom fromto="0 0 0 0 0 -0.08"/>
        <body name="{leg}_shin" pos="0 0 -0.08"><joint name="{leg}_knee" range="-2.5 -0.3"/>
        <geom fromto="0 0 0 0 0 -0.07"/><geom name="{leg}_foot" type="sphere" size="0.01" pos="0 0 -0.08"/>
        </body></body>"""
        for leg, place in places.items()
    )
    motors = "".join(f'<{actuator} joint="{leg}_{joint}"/>' for leg in places for joint in ("hip", "knee"))
    return write(
        folder,
        f"""<mujoco><compiler angle="radian"/><option timestep="0.004" integrator="implicitfast" {option}/>
        <default><joint axis="0 1 0" armature="0.002" damping="0.1"/>
          <geom type="capsule" size="0.007" mass="0.02" group="3"/></default>
        <worldbody>{f"<geom {floor}/>" if floor else ""}
          <body name="trunk" pos="0 0 {height}"><freejoint/><geom type="box" size="0.1 0.04 0.02" mass="0.4"/>{legs}
        </body></worldbody><actuator>{motors if actuator else ""}</actuator>{tail}</mujoco>""",
    )


def make(robot="microduck", actuator="pd", engine="mujoco", **settings):
    return sw.Sim(sw.SimConfig(robot=robot, actuator=actuator, engine=engine, **settings))


def wiggle(sim, step, size=0.2):
    """Smooth targets, different for every joint and the same for every world."""
    joints = np.arange(len(sim.home))
    return sim.home + size * np.sin(step * sim.control_dt * (7 + joints) + joints)


def trajectory(sim, steps, size=0.2):
    """(steps, worlds, nq) under `wiggle`."""
    rows = []
    for step in range(steps):
        sim.step(wiggle(sim, step, size))
        rows.append(sim.qpos.numpy().copy())
    return np.array(rows)
