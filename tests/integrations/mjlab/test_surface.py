from tests import surface


def test_nothing_public_is_lost_or_added_by_accident():
    surface.assert_kept(surface.pinned(mjlab=True), surface.mjlab_surface())
