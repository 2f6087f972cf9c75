import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real logs and third-party robots, which the repository does not hold."""
    folder = os.environ.get("SERVOWARP_REAL_DATA")
    if not folder:
        pytest.skip("SERVOWARP_REAL_DATA is not set")
    return Path(folder)
