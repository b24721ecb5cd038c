import csv
import json
from pathlib import Path

import pytest

from ripstop import App, Approval, Client, Expired, InvalidValue, NotDone, NotFound, OutcomeUnknown, current_step
from ripstop.cli import main
from ripstop.cli.export import cell
from ripstop.client.audit_trail import COLUMNS
from ripstop.journal.db.transactions import transaction
from ripstop.journal.lifecycle import entries
from ripstop.journal.reads import audit
from ripstop.testing import approve, expire
from tests.support.waiting import wait_until

app = App()


@app.step(key="pay:{order}", retries=1, backoff=0, approval=Approval(role="manager", editable=["amount"]))
def pay(order: str, amount: int) -> int:
    if current_step().attempt == 1:
        raise NotDone("busy")
    return -amount


@app.step
def unsure(found: bool) -> str:
    raise OutcomeUnknown


@unsure.reconcile
def find(found: bool) -> str:
    return "found" if found else 1 / 0


@app.workflow
async def ticket(ctx, order: str = "81"):
    await ctx.step(pay, order, 500)
    await ctx.step(pay, order, 500)
    try:
        await ctx.ask("More?", expires=0.05)
    except Expired:
        await ctx.step(unsure, True)
    return await ctx.step(unsure, False)


app.agent("greeter")

STORY = [
    ("run", None, None, "succeeded"),
    ("decision", "pay#1", None, "approve"),
    ("attempt", "pay#1", 1, "failed"),
    ("attempt", "pay#1", 2, "succeeded"),
    ("step", "pay#2", None, "succeeded"),
    ("reused", "pay#2", None, None),
    ("expiry", "ask#1", None, "expired"),
    ("attempt", "unsure#1", 1, "unknown"),
    ("attempt", "unsure#1", 1, "succeeded"),
    ("reconciled", "unsure#1", 1, None),
    ("attempt", "unsure#2", 1, "unknown"),
    ("step", "unsure#2", None, "succeeded"),
    ("resolution", "unsure#2", 1, "happened"),
]


def export(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["export", *arguments])
    return exit.value.code


def test_the_whole_story_comes_out_on_both_databases(database_url, monkeypatch, capsys):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    monkeypatch.setattr(audit, "_PAGE", 2)
    real, client, comment = App(), Client(), "=1+1\n\ud800\x00é"
    real.registry.include(app.registry)
    with real.worker():
        run = client.start("ticket", id="t")
        assert run.wait(30) == "paused"
        client.approve(client.approvals()[0].id, by="manager", edit={"amount": 300}, comment=comment)
        wait_until(lambda: run.status() == "in_doubt")
        run.resolve("unsure", happened="by hand", by="operator")
        run.result(30)
    for id in "abc":
        client.start("unserved", id=id)

    assert export("t", "--since", "1h", "--status", "Succeeded", "--workflow", "ticket") == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(each["record"], each["step"], each["attempt"], each["outcome"]) for each in records] == STORY
    assert {tuple(each) for each in records} == {COLUMNS}
    seen = [records[1][name] for name in ("by", "role", "input", "edit", "comment")]
    assert seen == ["manager", "manager", {"order": "81", "amount": 500}, {"amount": 300}, comment]

    assert export("--output", "Trail.CSV") == 0
    with Path("Trail.CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["comment"], rows[3]["result"]) == ("'=1+1\n\\ud800\\u0000é", "-300")
    assert [row["run"] for row in rows] == ["t"] * len(STORY) + ["a", "b", "c"]
    assert (export("absent"), export("--since", "2030"), export("-o", "no/such/folder")) == (1, 2, 1)


def test_costs_new_kinds_of_entry_and_filters(ripstop_harness):
    harness = ripstop_harness(app, model=["Hello."], decisions={"pay": approve(), "ask": expire()})
    client = harness.client
    harness.run("greeter", {"prompt": "Hi"}, id="old")
    harness.skip("3 days")
    harness.start("ticket", id="new").wait()

    (cost,) = [each for each in client.export("old") if each["record"] == "cost"]
    assert cost["tokens"] == client.get("old").info().usage.tokens > 0
    for since in ("2 days", "2030-01-02", "2030-01-02t01:00z"):
        assert {each["run"] for each in client.export(since=since)} == {"new"}
    assert [each["outcome"] for each in client.export(status="in doubt")][-2:] == ["succeeded", "in_doubt"]

    transaction(entries.append)(harness._journal, "old", None, "novel", by="someone", colour="red")
    last = list(client.export(workflow="greeter", since="1d"))[-1]
    assert (last["record"], last["by"], last["details"]) == ("novel", "someone", {"colour": "red"})
    assert list(client.export([])) == []
    with pytest.raises(NotFound):
        client.export(["old", "absent"])
    with pytest.raises(InvalidValue, match="since is"):
        client.export(since="soon")


@pytest.mark.parametrize("lead", ["", " ", "\t", "\r", "\x00", "\u00a0", "\u200b", "\ufeff ", '"'])
@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\uff1d1"])
def test_a_formula_is_text(lead, formula):
    assert cell(lead + formula).startswith("'")


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (-5, "-5"),
        ("-12.50", "-12.50"),
        (-1e-07, "-1e-07"),
        ("-5\n", "'-5\n"),
        ("\n=1", "'\n'=1"),
        ("a;=1", "a;'=1"),
        ("a\r\nb", "a\\r\nb"),
        ({"a": "=é"}, '{"a": "=é"}'),
        (None, ""),
    ],
)
def test_cells(value, written):
    assert cell(value) == written


@pytest.mark.parametrize("character", ["x", "\U0001f600", "\x00"])
def test_a_cell_past_the_limit_is_cut_and_says_so(character):
    written = cell(character * 40_000)
    assert len(written.encode("utf-16-le")) // 2 <= 32_767
    assert "cut from 40,000 characters" in written


def test_a_named_run_comes_with_its_descendants(database_url, monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    monkeypatch.setattr(audit, "_PAGE", 2)
    family, client = App(), Client()

    @family.workflow
    async def nest(ctx, depth: int):
        return depth and await ctx.child(nest, {"depth": depth - 1})

    with family.worker():
        for id in ("batch", "other"):
            client.start(nest, {"depth": 2}, id=id).result(30)
    top, to_child, child, to_grandchild, grandchild = records = list(client.export("batch"))
    assert [each["details"]["parent"] for each in (top, child, grandchild)] == [None, "batch", child["run"]]
    assert [each["details"]["child"] for each in (to_child, to_grandchild)] == [child["run"], grandchild["run"]]
    assert list(client.export([child["run"], "batch"])) == records
    assert list(client.export(child["run"])) == records[2:]
