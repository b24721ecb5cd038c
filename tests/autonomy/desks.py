"""What the tests of the `desk` fixture share."""

import sqlite3

from ripstop.testing import answer

AGREEING = {"refund": answer("approve", by="sam")}


def standing(desk, group="gold"):
    return next(each for each in desk.client.ladders.standings() if each.group == group)


def trusted(harness, app, later=AGREEING["refund"]):
    desk = harness(app, decisions={"refund": [AGREEING["refund"]] * 3 + [later] * 20})
    for number in range(3):
        desk.run("triage", id=f"t{number}")
    assert standing(desk).rung == "act"
    return desk


def sql(desk, statement):
    with sqlite3.connect(desk._journal.database.url.removeprefix("sqlite:///")) as database:
        return database.executescript(statement)
