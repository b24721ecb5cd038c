"""A program that uses a released name, argument, flag or route keeps working."""

import pytest

from tests.release import surface


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("surface"))
        return surface.offered()


def test_nothing_released_is_gone_or_changed(offered):
    assert sorted(surface.released() - offered) == []


def test_nothing_becomes_public_by_accident(offered):
    new = sorted(offered - surface.released())
    assert new == [], "Make these private, or promise them for good with: python -m tests.release.surface"
