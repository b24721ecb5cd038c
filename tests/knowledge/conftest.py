import pytest

from ripstop import Client
from ripstop.search.embedder import ScriptedEmbedder
from tests.support.pgvector import Pgvector, install
from tests.support.services import MissingProgram


@pytest.fixture(scope="session")
def pgvector():
    try:
        server = Pgvector()
    except MissingProgram as missing:
        pytest.skip(str(missing))
    with server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql", "pgvector"])
def any_url(request, tmp_path):
    if request.param == "pgvector":
        return install(request.getfixturevalue("pgvector").new_database())
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else f"sqlite:///{tmp_path}/j.db"


@pytest.fixture
def indexes():
    return Client().knowledge


@pytest.fixture
def embedded(monkeypatch):
    """Every text that the scripted embedder, now the default, is given."""
    texts, vectors = [], ScriptedEmbedder._vectors
    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "scripted")
    monkeypatch.setattr(ScriptedEmbedder, "_vectors", lambda self, given: texts.extend(given) or vectors(self, given))
    return texts


@pytest.fixture
def docs(tmp_path, embedded):
    (folder := tmp_path / "docs").joinpath("travel").mkdir(parents=True)
    (folder / "refunds.md").write_text("# Refunds\n\nA refund takes five days.")
    (folder / "shipping.txt").write_text("Parcels ship on Monday.")
    (folder / "travel" / "hotels.txt").write_text("Hotels are booked by the office.")
    return folder
