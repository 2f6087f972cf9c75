"""A small quadruped, and ONNX files as other trainers export them."""

import numpy as np
import pytest

LEGS = {"FL": (1, 1), "FR": (1, -1), "RL": (-1, 1), "RR": (-1, -1)}
JOINTS = ["tail", *LEGS]
TERMS = ["base_ang_vel", "projected_gravity", "joint_pos", "joint_vel", "actions", "command"]
MJLAB = {
    "joint_names": ",".join(JOINTS),
    "default_joint_pos": "0.300,0.100,0.100,-0.100,-0.100",
    "observation_names": ",".join(TERMS),
    "action_scale": "0.5",
}
CONTRACT = {"joints": list(LEGS), "default_pose": [0, 0, 0, 0], "action_scale": 1, "imu": "trunk"}


def quadruped(path, size=1.0, actuators=True):
    """It has no floor and no keyframe. Its IMU is off centre, and a quarter turn about z from the trunk."""
    s = 0.1 * size
    legs = "".join(
        f'<body name="{name}_leg" pos="{x * s} {y * s * 0.7} 0"><joint name="{name}" axis="0 1 0"/>'
        f'<geom type="capsule" size="{s / 10}" fromto="0 0 0 0 0 {-s}"/></body>'
        for name, (x, y) in LEGS.items()
    )
    motors = "".join(f'<position joint="{name}" kp="{5 * size**4}"/>' for name in JOINTS if actuators)
    path.write_text(f"""<mujoco><compiler angle="radian"/>
      <default><joint armature="{0.002 * size**5}" damping="{0.05 * size**4.5}"/></default>
      <worldbody><body name="trunk"><freejoint/><geom type="box" size="{s} {s / 2} {s / 8}"/>
        <site name="imu" pos="{s / 2} 0 0" quat="1 0 0 1"/>
        <body name="tail_tip" pos="{-s} 0 {s / 2}"><joint name="tail" axis="0 0 1"/><geom size="{s / 10}"/>
          <site name="tip" pos="{-s / 4} 0 0"/></body>
        {legs}</body></worldbody>
      <sensor><gyro name="imu_ang_vel" site="imu"/><velocimeter name="imu_lin_vel" site="imu"/>
        <gyro name="tip_spin" site="tip"/><velocimeter name="tip_speed" site="tip"/></sensor>
      <actuator>{motors}</actuator></mujoco>""")
    return path


def save(path, nodes, inputs, outputs, constants, metadata=None):
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in each.items()]
        for each in (inputs, outputs)
    ]
    tensors = [onnx.numpy_helper.from_array(np.float32(values), name) for name, values in constants.items()]
    graph = helper.make_graph([helper.make_node(*node) for node in nodes], "policy", *ports, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def steady(path, size=21, action=(0, 0, 0, 0), metadata=MJLAB):
    """It always gives `action`, and has a batch of 1."""
    nodes = [("MatMul", ["obs", "w"], ["m"]), ("Add", ["m", "b"], ["actions"])]
    constants = {"w": np.zeros((size, len(action))), "b": action}
    return save(path, nodes, {"obs": (1, size)}, {"actions": (1, len(action))}, constants, metadata)
