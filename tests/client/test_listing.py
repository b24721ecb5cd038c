import pytest

from ripstop import Client, InvalidValue


def test_runs_are_filtered_and_paged(client, database_url):
    acme = Client(database_url, tenant="acme")
    client.start("ticket", id="a_1", labels={"team": "red", "tier": "gold"})
    client.start("ticket", id="ab2", labels={"team": "red"}).cancel()
    acme.start("report", id="A_3", labels={"team": "blue"})

    def ids(*status, of=client, **filters):
        return [run.id for run in of.runs(*status, **filters)]

    assert ids(labels={"team": "red"}) == ids(workflow="ticket") == ["ab2", "a_1"]
    assert ids(labels={"team": "red", "tier": "gold"}) == ids("queued", workflow="ticket") == ["a_1"]
    assert ids(prefix="a_") == ids(labels={"team": "red"}, after="ab2", limit=1) == ["a_1"]
    assert ids(tenant="acme") == ids(of=acme) == ["A_3"]
    assert ids(of=Client(database_url, tenant="other"), tenant="acme") == ids(parent="a_1") == []
    assert ids(since="1h", until="2999-01-01") == ["A_3", "ab2", "a_1"]
    assert ids(until="1h") == ids(since="2999-01-01") == []
    assert client.get("a_1").info().labels == client.runs(prefix="a_")[0]["labels"] == {"team": "red", "tier": "gold"}
    with pytest.raises(InvalidValue, match="until is 'soon'"):
        client.runs(until="soon")
