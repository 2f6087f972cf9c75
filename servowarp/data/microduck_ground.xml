<!--
  Microduck, by Pollen Robotics. Links, inertias, joint ranges and the HOME pose are the figures of
  pollen-robotics/microduck_rl at 29e887ec (Apache-2.0). The convex hulls are stand-ins built from
  published dimensions and the visual shapes are ours: none of the robot's meshes is used.
  This is microduck.xml with colliders for sitting and picking: the battery, the hip brackets, the shins and
  the head meet the floor and the robot. Their sizes are our estimates. The head's end level with mouth_tip.
-->
<mujoco model="microduck_ground">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" iterations="30" ls_iterations="50"/>
  <visual>
    <global offwidth="1280" offheight="960"/>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
  </visual>
  <statistic extent="0.5" center="0 0 0.12"/>

  <default>
    <joint axis="0 0 1" damping="0.053" frictionloss="0.0048" armature="0.0018"/>
    <position kp="50" kv="0.5" forcerange="-0.96 0.96"/>
    <site size="0.003" group="4"/>
    <default class="foot">
      <geom type="mesh" condim="3" priority="1" friction="1" material="orange"/>
    </default>
    <default class="hull">
      <geom type="mesh" contype="2" conaffinity="2" group="3"/>
    </default>
    <default class="solid">
      <geom type="box" group="3"/>
    </default>
    <default class="visual">
      <geom type="box" contype="0" conaffinity="0" group="2" material="shell"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.8 0.88 0.96" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.6 0.66 0.72" rgb2="0.53 0.59 0.66" width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="10 10" texuniform="true"/>
    <material name="shell" rgba="0.96 0.94 0.88 1"/>
    <material name="servo" rgba="0.16 0.17 0.19 1"/>
    <material name="orange" rgba="0.98 0.55 0.1 1"/>
    <mesh name="trunk_base_self_collision" vertex="
      -0.014 -0.027243 -0.044067   -0.014 -0.027243 0.039422
      -0.031 -0.027243 -0.044067   -0.031 -0.027243 0.039422
      -0.014 0.02725 -0.044067   -0.014 0.02725 0.039422
      -0.031 0.02725 -0.044067   -0.031 0.02725 0.039422"/>
    <mesh name="left_leg_self_collision" vertex="
      -0.01 0.048 0.006   -0.01 -0.01 0.006
      0.01 0.048 0.006   0.01 -0.01 0.006
      -0.01 0.048 -0.00195   -0.01 -0.01 -0.00195
      0.01 0.048 -0.00195   0.01 -0.01 -0.00195"/>
    <mesh name="left_foot_collision" vertex="
      -0.026 -0.025046 -0.027533   0.012 -0.025046 -0.027533
      -0.026 -0.022701 -0.000736   0.012 -0.022701 -0.000736
      -0.027485 -0.02495 -0.028736   0.013509 -0.02495 -0.028736
      -0.027485 -0.022384 0.000592   0.013509 -0.022384 0.000592
      -0.028574 -0.024734 -0.029706   0.014759 -0.024734 -0.029706
      -0.028574 -0.021972 0.001858   0.014759 -0.021972 0.001858
      -0.029666 -0.024341 -0.030948   0.015791 -0.024341 -0.030948
      -0.029666 -0.021398 0.002683   0.015791 -0.021398 0.002683
      -0.034 -0.01869 -0.035208   0.02 -0.01869 -0.035208
      -0.034 -0.0151 0.005828   0.02 -0.0151 0.005828
      -0.034 -0.012315 -0.035766   0.02 -0.012315 -0.035766
      -0.034 -0.008725 0.00527   0.02 -0.008725 0.00527"/>
    <mesh name="right_leg_self_collision" vertex="
      -0.048 -0.01 0.006   0.01 -0.01 0.006
      -0.048 0.01 0.006   0.01 0.01 0.006
      -0.048 -0.01 -0.00195   0.01 -0.01 -0.00195
      -0.048 0.01 -0.00195   0.01 0.01 -0.00195"/>
    <mesh name="right_foot_collision" vertex="
      0.026 -0.025046 -0.027533   -0.012 -0.025046 -0.027533
      0.026 -0.022701 -0.000736   -0.012 -0.022701 -0.000736
      0.027485 -0.02495 -0.028736   -0.013509 -0.02495 -0.028736
      0.027485 -0.022384 0.000592   -0.013509 -0.022384 0.000592
      0.028574 -0.024734 -0.029706   -0.014759 -0.024734 -0.029706
      0.028574 -0.021972 0.001858   -0.014759 -0.021972 0.001858
      0.029666 -0.024341 -0.030948   -0.015791 -0.024341 -0.030948
      0.029666 -0.021398 0.002683   -0.015791 -0.021398 0.002683
      0.034 -0.01869 -0.035208   -0.02 -0.01869 -0.035208
      0.034 -0.0151 0.005828   -0.02 -0.0151 0.005828
      0.034 -0.012315 -0.035766   -0.02 -0.012315 -0.035766
      0.034 -0.008725 0.00527   -0.02 -0.008725 0.00527"/>
  </asset>

  <worldbody>
    <light directional="true" castshadow="false" pos="0 0 2" dir="-0.3 0.3 -1" diffuse="0.4 0.4 0.4"/>
    <geom name="floor" type="plane" size="0 0 0.05" material="tiles"/>
    <body name="trunk_base" pos="0 0 0.12" quat="1 0 0 0">
      <freejoint name="root"/>
      <inertial mass="0.199224" pos="-0.0226332 -2.70828e-05 0.00280064"
                fullinertia="0.000123975 0.000145931 0.000115351 7.1651e-08 -2.06915e-05 1.32429e-07"/>
      <site name="imu" pos="-0.021 6.64098e-05 -0.0146984" quat="1 0 0 0"/>
      <geom name="trunk_base_self_collision" class="hull" mesh="trunk_base_self_collision"/>
      <geom class="visual" type="ellipsoid" size="0.05 0.037 0.028" pos="-0.008 0 0.014" quat="1 0 0 0"/>
      <geom class="visual" size="0.011 0.02 0.03" pos="-0.028 0 -0.004" quat="1 0 0 0" material="servo"/>
      <geom name="battery" class="solid" size="0.01 0.019 0.035" pos="-0.036 0 -0.0039"/>
      <camera name="follow" mode="trackcom" pos="0.34 -0.42 0.12" xyaxes="0.777 0.629 0 -0.118 0.146 0.982"/>
      <body name="yaw2roll" pos="0.006 0.0175 -0.005" quat="0 -0.707107 -0.707107 0">
        <joint name="left_hip_yaw" range="-0.4363323 0.5235988"/>
        <inertial mass="0.0230406" pos="-8.8e-11 0.00099414 0.0168917"
                  fullinertia="4.1964e-06 3.41752e-06 2.3265e-06 0 0 -5.0881e-08"/>
        <geom class="visual" size="0.01 0.014 0.011" pos="0 0.001 0.0169" material="servo"/>
        <body name="hip_l" pos="0 0.0165 0.0125" quat="0.707107 -0.707107 0 0">
          <joint name="left_hip_roll" range="-0.3839724 0.3839724"/>
          <inertial mass="0.00618934" pos="0.014815 1.6179e-08 -0.00829992"
                    fullinertia="8.60626e-07 1.15753e-06 6.51588e-07 1e-12 3.89882e-07 -1e-12"/>
          <geom class="visual" size="0.012 0.009 0.009" pos="0.0148 0 -0.0083"/>
          <geom name="left_hip_bracket" class="solid" size="0.012 0.009 0.009" pos="0.0148 0 -0.0083"/>
          <body name="upper_leg_left" pos="0.025 0 -0.0185" quat="0.5 -0.5 0.5 -0.5">
            <joint name="left_hip_pitch" range="-1.570796 1.570796"/>
            <inertial mass="0.0482067" pos="0.006766 0.0228838 0.0134531"
                      fullinertia="1.68753e-05 1.03691e-05 1.98269e-05 -4.41852e-06 2.27982e-07 3.89298e-07"/>
            <geom class="visual" type="capsule" size="0.016" fromto="0 0 0.012 0.022 0.0358 0.012"/>
            <body name="leg" pos="0.022 0.0357771 -0.004" quat="0 0.707107 0.707107 0">
              <joint name="left_knee" range="-1.570796 1.570796"/>
              <inertial mass="0.0215844" pos="-1.52e-10 0.0318937 -0.00953505"
                        fullinertia="5.25056e-06 2.15507e-06 4.33925e-06 -1e-12 0 7.65005e-07"/>
              <geom name="left_leg_self_collision" class="hull" mesh="left_leg_self_collision" contype="3" conaffinity="3"/>
              <geom class="visual" size="0.01 0.029 0.004" pos="0 0.019 0.002"/>
              <geom class="visual" size="0.01 0.016 0.012" pos="0 0.033 -0.013" material="servo"/>
              <body name="ankle_left" pos="0 0.042 -0.026" quat="0 1 0 0">
                <joint name="left_ankle" range="-1.570796 1.570796"/>
                <inertial mass="0.0300246" pos="-0.00615738 -0.0137483 -0.0156586"
                          fullinertia="5.91525e-06 1.11534e-05 7.74015e-06 -2.0535e-07 8.2152e-08 5.6714e-08"/>
                <site name="left_foot" pos="0 -0.0238146 -0.0140852" quat="0 0 0.707107 0.707107"/>
                <geom name="left_foot_collision" class="foot" mesh="left_foot_collision"/>
                <geom class="visual" size="0.011 0.009 0.015" pos="0 -0.004 -0.014" material="orange"/>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="neck" pos="0.026 0.0145 0.0324215" quat="0 0 0.707107 -0.707107">
        <joint name="neck_pitch" range="-1.570796 1.047198"/>
        <inertial mass="0.0368414" pos="0 -0.025 0.0141665"
                  fullinertia="1.72925e-05 3.12694e-06 1.63707e-05 0 0 0"/>
        <geom class="visual" size="0.01 0.033 0.012" pos="0 -0.025 0.0142" material="servo"/>
        <body name="neck_pitch" pos="0 -0.05 0" quat="0 1 0 0">
          <joint name="head_pitch" range="-1.570796 1.570796"/>
          <inertial mass="0.00572" pos="-6.533e-09 0.0116641 -0.0145"
                    fullinertia="1.09186e-06 9.66855e-07 5.12111e-07 0 0 0"/>
          <geom class="visual" size="0.008 0.011 0.015" pos="0 0.01 -0.0145"/>
          <body name="yaw_roll_motion" pos="0 0.0186931 -0.0145" quat="0 0 -0.707107 -0.707107">
            <joint name="head_yaw" range="-2.96706 2.96706"/>
            <inertial mass="0.0486" pos="-0.000166657 -0.00500964 0.0178065"
                      fullinertia="6.97903e-06 8.10293e-06 9.57884e-06 3.21657e-07 -3.4797e-08 3.4295e-07"/>
            <body name="jaw_soft" pos="-0.0179 0 0.0145" quat="0.707107 0 -0.707107 0">
              <joint name="head_roll" range="-0.4363323 0.4363323"/>
              <inertial mass="0.188766" pos="0.00460523 0.00120047 -0.0324761"
                        fullinertia="0.000320812 0.0002541 0.000149882 -6.32292e-07 6.57154e-06 4.18476e-06"/>
              <site name="mouth_tip" pos="-0.00809334 0 -0.0777383" quat="0.704015 0 0.710185 0"/>
              <geom name="upper_shell" class="solid" type="ellipsoid" size="0.024 0.042 0.046" pos="0.0146 0 -0.0315"/>
              <geom name="lower_shell" class="solid" type="ellipsoid" size="0.016 0.042 0.046" pos="-0.0054 0 -0.0315"/>
              <geom name="jaw" class="solid" type="ellipsoid" size="0.008 0.04 0.036" pos="-0.0081 0 -0.0417"/>
              <geom class="visual" type="ellipsoid" size="0.056 0.044 0.03" pos="0.0086 0 -0.0305" quat="-0.7071 0 -0.7071 0"/>
              <geom class="visual" type="ellipsoid" size="0.042 0.04 0.008" pos="-0.0081 0 -0.0477" quat="-0.7071 0 -0.7071 0" material="orange"/>
              <geom class="visual" type="cylinder" size="0.013 0.007" pos="0.0186 0 -0.0765" quat="0 0 -1 0" material="orange"/>
              <geom class="visual" type="sphere" size="0.01" pos="0.0186 0 -0.0785" quat="-0.7071 0 -0.7071 0" material="servo"/>
            </body>
          </body>
        </body>
      </body>
      <body name="bearing_roll" pos="0.006 -0.0175 -0.005" quat="0 0.707107 0.707107 0">
        <joint name="right_hip_yaw" range="-0.5235988 0.4363323"/>
        <inertial mass="0.0230406" pos="-8.8e-11 0.00099414 0.0168917"
                  fullinertia="4.1964e-06 3.41752e-06 2.3265e-06 0 0 -5.0881e-08"/>
        <geom class="visual" size="0.01 0.014 0.011" pos="0 0.001 0.0169" material="servo"/>
        <body name="hip_l_2" pos="0 0.0165 0.0125" quat="0 0 0.707107 0.707107">
          <joint name="right_hip_roll" range="-0.3839724 0.3839724"/>
          <inertial mass="0.00618934" pos="0.014815 1.6212e-08 -0.00829992"
                    fullinertia="8.60626e-07 1.15753e-06 6.51588e-07 1e-12 3.89882e-07 -1e-12"/>
          <geom class="visual" size="0.012 0.009 0.009" pos="0.0148 0 -0.0083"/>
          <geom name="right_hip_bracket" class="solid" size="0.012 0.009 0.009" pos="0.0148 0 -0.0083"/>
          <body name="upper_leg_right" pos="0.025 0 -0.0185" quat="0.5 -0.5 0.5 -0.5">
            <joint name="right_hip_pitch" range="-1.570796 1.570796"/>
            <inertial mass="0.0482067" pos="-0.006766 0.0228838 0.0134531"
                      fullinertia="1.68753e-05 1.03691e-05 1.98269e-05 4.41852e-06 -2.27982e-07 3.89298e-07"/>
            <geom class="visual" type="capsule" size="0.016" fromto="0 0 0.012 -0.022 0.0358 0.012"/>
            <body name="leg_2" pos="-0.022 0.0357771 -0.004" quat="0 1 0 0">
              <joint name="right_knee" range="-1.570796 1.570796"/>
              <inertial mass="0.0215844" pos="-0.0318937 -1.52e-10 -0.00953505"
                        fullinertia="2.15507e-06 5.25056e-06 4.33925e-06 1e-12 -7.65005e-07 0"/>
              <geom name="right_leg_self_collision" class="hull" mesh="right_leg_self_collision" contype="3" conaffinity="3"/>
              <geom class="visual" size="0.029 0.01 0.004" pos="-0.019 0 0.002"/>
              <geom class="visual" size="0.016 0.01 0.012" pos="-0.033 0 -0.013" material="servo"/>
              <body name="ankle_right" pos="-0.042 0 -0.026" quat="0 -0.707107 -0.707107 0">
                <joint name="right_ankle" range="-1.570796 1.570796"/>
                <inertial mass="0.0300251" pos="0.00615539 -0.0137482 -0.0156566"
                          fullinertia="5.91534e-06 1.11534e-05 7.74016e-06 2.04877e-07 -8.247e-08 5.7017e-08"/>
                <site name="right_foot" pos="0 -0.0238146 -0.0140852" quat="0.707107 -0.707107 0 0"/>
                <geom name="right_foot_collision" class="foot" mesh="right_foot_collision"/>
                <geom class="visual" size="0.011 0.009 0.015" pos="0 -0.004 -0.014" material="orange"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="left_hip_yaw" joint="left_hip_yaw"/>
    <position name="left_hip_roll" joint="left_hip_roll"/>
    <position name="left_hip_pitch" joint="left_hip_pitch"/>
    <position name="left_knee" joint="left_knee"/>
    <position name="left_ankle" joint="left_ankle"/>
    <position name="neck_pitch" joint="neck_pitch"/>
    <position name="head_pitch" joint="head_pitch"/>
    <position name="head_yaw" joint="head_yaw"/>
    <position name="head_roll" joint="head_roll"/>
    <position name="right_hip_yaw" joint="right_hip_yaw"/>
    <position name="right_hip_roll" joint="right_hip_roll"/>
    <position name="right_hip_pitch" joint="right_hip_pitch"/>
    <position name="right_knee" joint="right_knee"/>
    <position name="right_ankle" joint="right_ankle"/>
  </actuator>

  <sensor>
    <contact name="left_foot_contact" geom1="floor" geom2="left_foot_collision" data="found force" reduce="maxforce" num="4"/>
    <contact name="right_foot_contact" geom1="floor" geom2="right_foot_collision" data="found force" reduce="maxforce" num="4"/>
  </sensor>

  <keyframe>
    <key name="home"
         qpos="0 0 0.12 1 0 0 0
               0 -0.08726646 -0.457924 -0.00494 0.452984
               0.34906585 0.34906585 0 0
               0 0.08726646 0.457924 0.00494 -0.452984"
         ctrl="0 -0.08726646 -0.457924 -0.00494 0.452984
               0.34906585 0.34906585 0 0
               0 0.08726646 0.457924 0.00494 -0.452984"/>
  </keyframe>
</mujoco>
