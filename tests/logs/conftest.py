from functools import partial

import pytest

from tests.logs.files import read_text_as_log


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    return partial(read_text_as_log, tmp_path_factory.mktemp("logs"))
