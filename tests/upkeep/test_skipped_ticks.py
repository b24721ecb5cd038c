import json
import time
from datetime import datetime

import pytest

from ripstop import Client
from ripstop.kernel.timing import Timing
from ripstop.testing import Harness
from tests.support.waiting import wait_until
from tests.upkeep.test_schedules import history, reporting


def skipped(harness):
    """The cause and the hours of each record."""
    return [(each.cause, [at.hour for at in each.times()]) for each in harness.client.schedules()[0].skipped]


def outage(harness, seconds):
    harness.work()
    harness._clock.now += seconds
    harness.work()


def test_ticks_that_come_while_a_run_is_open_name_it():
    with Harness(reporting("2h30m", every="1h")) as harness:
        harness.skip("5h10m")
        assert skipped(harness) == [("overlap", [2, 3]), ("overlap", [5])]
        first = harness.client.schedules()[0].as_json()["skipped"][0]
        assert (first["run"], first["ticks"]) == ("report-20300101T010000Z", 2)
        assert first["times"] == ["2030-01-01T02:00:00+00:00", "2030-01-01T03:00:00+00:00"]


@pytest.mark.parametrize("missed", ["latest", "skip", "all"])
@pytest.mark.parametrize("overlap", ["skip", "allow", "wait", "cancel"])
def test_each_tick_starts_a_run_or_is_recorded_once(overlap, missed):
    with Harness(reporting("2h30m", cron="@hourly", overlap=overlap, missed=missed)) as harness:
        harness.skip("4h10m")
        outage(harness, 4 * 3600)
        harness.skip("3h")
        harness.client.pause_schedule("report")
        harness.skip("2h")
        harness.client.resume_schedule("report")
        harness.skip("3h")
        harness.client.pause_schedule("report")
        hours = [int(at[:2]) for at in history(harness)] + [hour for _, some in skipped(harness) for hour in some]
        assert sorted(hours) == list(range(1, 17))
        assert ("paused", [12, 13]) in skipped(harness)


def test_a_wait_and_the_outage_after_it_have_their_own_causes():
    with Harness(reporting("2h30m", every="1h", overlap="wait")) as harness:
        harness.skip("3h10m")
        harness.client.get("report-20300101T010000Z").cancel()
        harness.deploy(reporting("2h30m"))
        harness.skip("3h")
        harness.deploy(reporting("2h30m", every="1h", overlap="wait"))
        harness.work()
        assert skipped(harness) == [("overlap", [2, 3]), ("missed", [4, 5])]


def test_skipped_ticks_are_exported_and_pruned():
    with Harness(reporting(every="1h")) as harness:
        outage(harness, 3 * 3600)
        client = harness.client
        first, *_, last = client.export()
        assert (last["record"], last["name"], last["outcome"]) == ("skip", "report", "missed")
        assert list(last) == list(first) and last["details"]["ticks"] == 2
        assert list(client.export(workflow="report"))[-1] == last
        assert not list(client.export(workflow="other")) and last not in client.export(since="30m")
        assert [client.prune(age).skips for age in ("90min", "30min")] == [0, 1]
        assert client.skipped_ticks("report") == []


def test_a_year_of_seconds_takes_one_record():
    with Harness(reporting(every=1)) as harness:
        outage(harness, 365 * 86400)
        (record,) = harness.client.schedules()[0].skipped
        assert (record.cause, record.ticks, len(record.as_json()["times"])) == ("missed", 365 * 86400 - 1, 100)


def test_a_pause_shows_while_it_lasts_and_across_a_change_of_times():
    with Harness(reporting(every="1h")) as harness:
        harness.work()
        harness.client.pause_schedule("report")
        harness.skip("3h")
        assert skipped(harness) == [("paused", [1, 2, 3])]
        harness.deploy(reporting(every="2h"))
        harness.skip("3h")
        assert skipped(harness) == [("paused", [1, 2, 3]), ("paused", [4, 6])]


@pytest.mark.parametrize(
    "zone", ["UTC", "Europe/Berlin", "America/Santiago", "America/Havana", "America/Nuuk", "Australia/Lord_Howe"]
)
@pytest.mark.parametrize("cron", ["30 * * * *", "30 2 * * *", "0 0,23 * * sat-sun", "0,30 0,23 * * sat", "0 0 L * *"])
def test_counting_by_days_agrees_with_walking_through_clock_changes(cron, zone):
    timing, start = Timing.checked(cron, None, zone), datetime.fromisoformat("2030-02-20T13:00Z").timestamp()
    times = list(timing.between(timing.next_tick(start), start + 270 * 86400))
    assert timing.count(times[0], times[-1]) == len(times)


def test_ten_years_of_minutes_are_counted_within_a_transaction():
    began = time.process_time()
    assert Timing.checked("* * * * *", None, "Europe/Berlin").count(0, 3650 * 86400) == 3650 * 1440 + 1
    assert time.process_time() - began < 2


def test_the_commands_show_a_tenants_skipped_ticks_even_after_the_schedule_is_deleted(command, database_url):
    acme = Client(database_url, tenant="acme")
    assert command("schedules", "skipped") == (0, "No skipped ticks.\n")
    acme.schedule("poll", "report", every=1)
    acme.pause_schedule("poll")
    wait_until(lambda: any(each.cause == "paused" for each in acme.schedules()[0].skipped))
    assert "(paused)" in command("schedules")[1] and "paused" in command("schedules", "skipped")[1]
    acme.delete_schedule("poll")
    last = json.loads(command("schedules", "skipped", "poll", "--tenant", "acme", "--since", "1h", "--json")[1])[-1]
    assert (last["cause"], last["tenant"], len(last["times"])) == ("paused", "acme", last["ticks"])
    assert command("schedules", "skipped", "--tenant", "zeta") == (0, "No skipped ticks.\n")
    assert "There is no schedule" in command("schedules", "skipped", "pol", "--tenant", "acme")[1]
