"""Seals, and what must not break one."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from ripstop import Client, Conflict
from ripstop.journal.encryption.keyring import new_key
from tests.autonomy.desks import AGREEING, sql, standing, trusted


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE ripstop_ledger SET facts = replace(facts, 'sam', 'eve') WHERE number = 1",
        "UPDATE ripstop_ledger SET at = at - 1 WHERE number = 2",
        "DELETE FROM ripstop_ledger WHERE number = 2",
        "DELETE FROM ripstop_ledger WHERE number = 4",
        "DELETE FROM ripstop_ledger",
        "INSERT INTO ripstop_ledger SELECT tenant, ladder, group_name, 5, kind, 'x', run, at, facts, seal "
        "FROM ripstop_ledger WHERE number = 1",
        "UPDATE ripstop_standings SET head = replace(head, '200', '900')",
        "DELETE FROM ripstop_standings",
    ],
)
def test_tampering_sends_every_case_to_a_person_until_a_reset(harness, desk, tampering):
    desk = trusted(harness, desk())
    sql(desk, tampering)
    assert desk.run("triage")["by"] == "sam"
    assert standing(desk).problem
    with pytest.raises(Conflict, match="cannot be trusted"):
        desk.client.ladders.verify("refund", "gold")
    assert {desk.run("triage", {"tier": "basic"})["by"] for _ in range(4)} == {"sam"}
    desk.client.ladders.reset("refund", "gold")
    assert desk.run("triage")["rung"] == "watch"
    assert desk.client.ladders.verify("refund", "gold") == 2
    assert desk.run("triage", {"tier": "basic"})["by"] is None


def test_records_outlive_their_runs_until_the_decision_lets_them_go(harness, desk):
    desk = trusted(harness, desk(keep_records="10d"))
    desk.skip("6d")
    assert (desk.client.prune("1d").records, desk.run("triage")["by"]) == (0, None)
    desk.skip("6d")
    assert desk.client.prune("1d", dry_run=True).records == desk.client.prune("1d").records == 4
    assert (standing(desk).cases, desk.client.ladders.verify("refund", "gold")) == (1, 1)
    assert desk.run("triage")["by"] is None


@pytest.mark.parametrize("table, column", [("ledger", "facts"), ("standings", "head")])
def test_damage_to_an_encrypted_row_is_a_broken_seal(harness, desk, table, column):
    app = desk()
    app.settings = replace(app.settings, encryption_keys=(new_key(),))
    desk = trusted(harness, app)
    sql(desk, f"UPDATE ripstop_{table} SET {column} = substr({column}, 1, 60)")
    assert desk.run("triage")["by"] == "sam"
    assert standing(desk).problem
    assert {desk.run("triage", {"tier": "basic"})["by"] for _ in range(4)} == {"sam"}
    desk.client.ladders.reset("refund", "gold")
    assert desk.run("triage", {"tier": "basic"})["by"] is None


def test_seals_hold_where_times_come_back_with_15_digits(harness, desk):
    """As they do from a PostgreSQL with extra_float_digits = 0."""
    desk = harness(desk(), decisions=AGREEING, now=datetime(2030, 1, 1, microsecond=123456, tzinfo=UTC))
    desk.run("triage")
    sql(desk, "UPDATE ripstop_ledger SET at = CAST(printf('%.15g', at) AS REAL)")
    assert desk.client.ladders.verify("refund", "gold") == 1


def test_a_client_with_another_key_does_not_reset_a_sound_ledger_by_mistake(harness, desk):
    desk = trusted(harness, desk())
    ladders = Client.from_settings(replace(desk._journal.settings, ledger_key="x" * 32)).ladders
    with pytest.raises(Conflict, match="RIPSTOP_LEDGER_KEY"):
        ladders.reset("refund", "gold")
    assert standing(desk).rung == "act"
    ladders.reset("refund", "gold", force=True)
    assert ladders.verify("refund", "gold") == 1
