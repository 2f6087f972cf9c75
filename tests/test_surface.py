"""The public surface is a promise. mjlab's part of it is tested with mjlab."""

import pkgutil
from pathlib import Path

import pytest

from tests import surface

HOMES = [line.split() for line in (Path(__file__).parent / "stored" / "homes.txt").read_text("utf-8").splitlines()]


def test_nothing_public_is_lost_or_added_by_accident():
    surface.assert_kept(surface.pinned(), surface.core_surface())


@pytest.mark.parametrize(("public", "home"), HOMES)
def test_a_public_name_is_still_in_the_module_that_released_it(public, home):
    """Pickles and installed entry points name that module."""
    assert pkgutil.resolve_name(home) is pkgutil.resolve_name(public)
