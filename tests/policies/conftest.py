import pytest

from servowarp import SimConfig
from tests.policies.helpers import quadruped


@pytest.fixture
def setup(tmp_path):
    return SimConfig(robot=quadruped(tmp_path / "dog.xml"), actuator="pd", worlds=2, engine="mujoco", threads=1)
