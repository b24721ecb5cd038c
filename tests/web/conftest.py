import pytest

from tests.web.desk import open_desk


@pytest.fixture(scope="module")
def desk(postgres, tmp_path_factory):
    with open_desk(postgres, tmp_path_factory.mktemp("desk")) as opened:
        yield opened
