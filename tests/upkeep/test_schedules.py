import json
from datetime import UTC, datetime
from itertools import islice, pairwise

import pytest

from ripstop import App, Client, Conflict, InvalidValue, NotFound
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.schedules import ticks
from ripstop.kernel.timing import Timing
from ripstop.testing import Harness
from tests.support.waiting import wait_until


def reporting(takes=0, url=None, **options):
    app = App(url)

    @app.workflow
    async def report(ctx) -> str:
        tick = ctx.now()
        if takes:
            await ctx.sleep(takes)
        return tick.isoformat()

    if options:
        app.schedule("report", report, **options)
    return app


def history(harness):
    """The hour and minute of each run's tick, with its status."""
    return {run.id[-7:-3]: run.status for run in harness.client.runs(limit=1000)}


def test_each_tick_fires_once_on_several_workers(database_url):
    first, second, third = (reporting(url=database_url, every=1, overlap="allow", missed="all") for _ in range(3))
    client = first.client()
    with first.worker(concurrency=2), second.worker(concurrency=2), third.worker(concurrency=2):
        wait_until(lambda: len(client.runs("succeeded")) >= 3)
        client.pause_schedule("report")
        times = sorted(datetime.fromisoformat(client.get(run.id).result(30)).timestamp() for run in client.runs())
    assert {later - earlier for earlier, later in pairwise(times)} == {1.0}


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", {"0100": "succeeded", "0400": "sleeping"}),
        ("allow", {"0100": "succeeded", "0200": "sleeping", "0300": "sleeping", "0400": "sleeping"}),
        ("wait", {"0100": "succeeded", "0300": "sleeping"}),
        ("cancel", {"0100": "cancelled", "0200": "cancelled", "0300": "cancelled", "0400": "sleeping"}),
    ],
)
def test_overlap(overlap, expected):
    with Harness(reporting("2h30m", cron="@hourly", overlap=overlap)) as harness:
        harness.skip("4h10m")
        assert history(harness) == expected


@pytest.mark.parametrize(("missed", "hours"), [("latest", [3, 4]), ("skip", [4]), ("all", [1, 2, 3, 4])])
def test_a_schedule_stops_when_it_leaves_the_code_and_its_missed_ticks_follow_the_rule(missed, hours):
    with Harness(app := reporting("1m", every="1h", missed=missed)) as harness:
        harness.work()
        harness.deploy(reporting())
        harness.skip("3h30m")
        assert (history(harness), harness.client.schedules()[0].status) == ({}, "unserved")
        harness.deploy(app)
        harness.skip("1h")
        assert history(harness) == {f"0{hour}00": "succeeded" for hour in hours}


def test_catching_up_on_years_is_bounded():
    now = 10 * 365 * 86400
    assert Timing.checked("* * * * *", None, "UTC").newest(60, now, 100) == list(range(now - 99 * 60, now + 1, 60))


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2030-03-30T12:00", ["31 01:00", "01 00:30"]),
        ("30 * * * *", "2030-03-31T00:00", ["31 00:30", "31 01:30"]),
        ("30 2 * * *", "2030-10-26T12:00", ["27 00:30", "28 01:30"]),
        ("30 2 * * *", "2030-10-27T01:10", ["28 01:30", "29 01:30"]),
        ("30 * * * *", "2030-10-27T00:00", ["27 00:30", "27 01:30"]),
        (" 0 9 ? * Saturday-sun\r\n", "2030-01-01T00:00", ["05 08:00", "06 08:00"]),
        ("@Monthly", "2030-01-01T00:00", ["31 23:00", "28 23:00"]),
    ],
)
def test_clock_changes_and_spellings(cron, after, expected):
    times = Timing.checked(cron, None, "europe/BERLIN").ticks(datetime.fromisoformat(f"{after}Z").timestamp())
    assert [f"{datetime.fromtimestamp(at, UTC):%d %H:%M}" for at in islice(times, 2)] == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 9 * * *"}, "not five fields"),
        ({"cron": "@daily", "timezone": "Berlin"}, "europe/berlin"),
        ({"cron": "@daily", "every": "1h"}, "one of cron"),
        ({"every": "often"}, "not a duration"),
        ({"every": 0}, "1 or more"),
        ({"every": "1d", "timezone": "Asia/Tokyo"}, "use cron"),
        ({"every": "1h", "overlap": "queue"}, "skip, allow"),
        ({"every": "1h", "tz": "UTC"}, "no option 'tz'"),
    ],
)
def test_a_bad_schedule_is_refused_when_declared(options, cause):
    with pytest.raises(InvalidValue, match=cause):
        reporting(**options)


def test_a_worker_refuses_a_schedule_of_an_unknown_workflow():
    (app := reporting()).schedule("typo", "reprot", every="1h")
    with pytest.raises(NotFound, match="Did you mean 'report'"):
        Harness(app)


def test_a_pause_survives_a_deploy_and_skips_its_ticks():
    with Harness(reporting(every="1h")) as harness:
        harness.work()
        harness.client.pause_schedule("report")
        harness.deploy(reporting(every="2h", missed="all"))
        harness.skip("5h")
        harness.client.resume_schedule("report")
        harness.skip("2h")
        assert history(harness) == {"0600": "succeeded"}


def test_an_old_worker_that_restarts_during_a_deploy_does_not_have_the_last_word():
    with Harness(reporting(every="1h")) as harness:
        harness.work()
        harness._new_worker(reporting(cron="@yearly").registry).sweeper.sweep()
        assert harness.client.schedules()[0].every is None
        harness.skip("90s")
        assert harness.client.schedules()[0].every == 3600
        with pytest.raises(Conflict, match="declared in the workers' code"):
            harness.client.schedule("report", "report", every="5m")


@pytest.mark.parametrize("overlap", ["allow", "cancel"])
def test_a_crash_at_any_statement_of_a_tick_neither_loses_nor_doubles_it(monkeypatch, overlap):
    real, left = Transaction.run, 0

    def mortal(tx, sql, /, **values):
        nonlocal left
        if (left := left - 1) < 0:
            raise SystemExit
        return real(tx, sql, **values)

    with Harness(reporting("9h", every="1h", overlap=overlap)) as harness:
        harness.skip("1h")
        harness._clock.now += 3600
        for statements in range(25):
            with monkeypatch.context() as patch:
                left = statements
                patch.setattr(Transaction, "run", mortal)
                try:
                    ticks.fire(harness._journal, "", "report")
                except SystemExit:
                    continue
        harness.work()
        assert history(harness) == {"0100": "sleeping" if overlap == "allow" else "cancelled", "0200": "sleeping"}


def test_the_commands(command, database_url):
    create = ("schedules", "create", "daily", "report", "--tenant", "acme", "--cron")
    assert command(*create, "0 25 * * *")[0] == 2
    assert command(*create, "0 9 * * MON", "--timezone", "asia/tokyo", "--input", "shares=[0.5]")[0] == 0
    assert command("schedules", "pause", "daily")[0] == 1
    assert command("schedules", "pause", "daily", "--tenant", "acme")[0] == 0
    (listed,) = json.loads(command("schedules", "--json")[1])
    assert (listed["status"], listed["timezone"], listed["next_at"]) == ("paused", "Asia/Tokyo", None)
    id = command("schedules", "trigger", "daily", "--tenant", "acme")[1].strip()
    assert Client(database_url, tenant="acme").get(id).info().inputs == {"shares": [0.5]}
    assert "has not ended" in command("schedules", "trigger", "daily", "--tenant", "acme")[1]
    assert "next ticks at" in command("schedules", "resume", "daily", "--tenant", "acme")[1]
    assert id in command("schedules", "list")[1]
    command("schedules", "delete", "daily", "--tenant", "acme")
    assert command("schedules") == (0, "No schedules.\n")
