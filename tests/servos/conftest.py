import pytest

from servowarp.servos import cautions


@pytest.fixture(autouse=True)
def nothing_logged_yet(monkeypatch):
    monkeypatch.setattr(cautions, "_logged", set())
