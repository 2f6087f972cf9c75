<!-- The closest native actuators to a fit by servowarp. Mean error: 0.02 degrees on synthetic held-out episodes, with contacts and limits off.
     MuJoCo starts a delayed actuator with controls of 0, so a joint that starts elsewhere twitches. -->
<mujoco model="arm">
  <compiler angle="radian" meshdir="." texturedir="."/>

  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <joint range="-2 2" armature="0.02" damping="0.1" axis="0 1 0"/>
    <geom size="0.015 0 0" type="capsule" contype="0" conaffinity="0" mass="0.12"/>
    <general input="pos" biastype="affine" gainprm="100" biasprm="0 -100 1"/>
  </default>

  <worldbody>
    <body name="upper_arm" pos="0 0 0.4">
      <joint name="shoulder" solreffriction="-50000 -200" solimpfriction="0.99 0.9999" armature="0.0260765" damping="0.613456" frictionloss="0.0505464" actuatorfrclimited="false"/>
      <geom size="0.015 0.06" pos="0.06 0 0" quat="0.707107 0 -0.707107 0"/>
      <body name="forearm" pos="0.12 0 0">
        <joint name="elbow" solreffriction="-50000 -200" solimpfriction="0.99 0.9999" armature="0.0262673" damping="0.611204" frictionloss="0.0522923" actuatorfrclimited="false"/>
        <geom size="0.015 0.06" pos="0.06 0 0" quat="0.707107 0 -0.707107 0"/>
        <body name="hand" pos="0.12 0 0">
          <joint name="wrist" solreffriction="-50000 -200" solimpfriction="0.99 0.9999" armature="0.0262222" damping="0.614179" frictionloss="0.0506389" actuatorfrclimited="false"/>
          <geom size="0.015 0.03" pos="0.03 0 0" quat="0.707107 0 -0.707107 0"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <general name="shoulder" joint="shoulder" nsample="5" delay="0.02" ctrlrange="-2 2" ctrllimited="true" forcelimited="true" forcerange="-3.2533 3.2533" gainprm="8.908" biasprm="0 -8.908 0"/>
    <general name="elbow" joint="elbow" nsample="5" delay="0.02" ctrlrange="-2 2" ctrllimited="true" forcelimited="true" forcerange="-3.2533 3.2533" gainprm="8.908" biasprm="0 -8.908 0"/>
    <general name="wrist" joint="wrist" nsample="5" delay="0.02" ctrlrange="-2 2" ctrllimited="true" forcelimited="true" forcerange="-3.2533 3.2533" gainprm="8.908" biasprm="0 -8.908 0"/>
  </actuator>
</mujoco>
