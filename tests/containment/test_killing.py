"""Workflow code that kills its process is parked, and no neighbour is blamed."""

from pathlib import Path

import pytest

from ripstop import RunFailed
from ripstop.journal.lifecycle import runs
from ripstop.journal.reads import replay
from ripstop.journal.records import News
from tests.containment import harmful
from tests.containment.conftest import is_at_rest, sql
from tests.support.runs import wait_for_status, wait_for_step

KILLED = "one worker after another stopped"


def test_it_is_parked_with_its_reason_and_resumed_once_mended(either, fleet, processes):
    fleet.start()
    innocents = [either.start("innocent", {"name": "open"}) for _ in range(5)]
    for run in innocents:
        wait_for_step(run, "wait_for#1", "running")
    bad = either.start("at_once", {"how": "exit"})
    fleet.until(lambda: bad.status() == "stuck")
    Path("open").touch()
    assert [run.result(60) for run in innocents] == ["open"] * 5
    assert len(fleet.deaths) <= 4 and KILLED in bad.needs()
    for command in (("show", bad.id), ("check-deploy", harmful.__file__)):
        assert (process := processes.start(*command, ready=False)).wait() == 0
        assert command[0] != "show" or KILLED in " ".join(process.output().split())

    deaths = len(fleet.deaths)
    bad.resume()
    fleet.until(lambda: bad.status() == "stuck")
    assert len(fleet.deaths) == deaths + 1
    Path("mended").touch()
    bad.resume()
    assert bad.result(60) == "done"


def test_several_at_once_are_all_parked_and_no_long_step_is_poisoned(client, fleet):
    innocents = [client.start("innocent", {"name": "open"}) for _ in range(3)]
    fleet.start(2)
    for run in innocents:
        wait_for_step(run, "wait_for#1", "running")
    bad = [client.start("at_once", {"how": how}) for how in ("exit", "kill", "segfault")]
    bad += [client.start(name, {"how": "kill"}) for name in ("later", "parent")]
    innocents += [client.start("innocent", {"name": "."}) for _ in range(10)]
    fleet.until(lambda: {run.status() for run in bad} == {"stuck"}, 200)
    Path("open").touch()
    fleet.until(lambda: all(run.status() in ("stuck", "succeeded", "failed") for run in innocents))
    assert [run.status() for run in bad + innocents] == ["stuck"] * 5 + ["succeeded"] * 13
    assert any("segfault" in worker.output() for worker in fleet.deaths)  # its stack


def test_no_road_leads_a_parked_run_to_another_worker(client, fleet):
    fleet.start()
    run = client.start("later", {"how": "swell"})
    fleet.until(lambda: run.status() == "stuck")
    assert len(fleet.deaths) == 3  # a slow advance is claimed the first time

    fleet.start()
    run.signal("go")
    hint = runs.hint(replay.read_head(run._journal, run.id))
    run._journal.tell(News([hint, hint._replace(review=True)]))
    fleet.until(lambda: all(step.settled_at for step in run.steps()) and is_at_rest(run))
    run.cancel()
    fleet.until(lambda: is_at_rest(run))  # its `finally` blocks cannot run yet
    run.terminate()
    assert (run.status(), len(fleet.harms())) == ("cancelled", 3)


def test_a_stuck_run_whose_replay_kills_each_new_worker_is_parked(client, fleet):
    fleet.start()
    wait_for_status(run := client.start("on_replay"), "paused")
    fleet.stop()
    Path("changed").touch()
    client.answer(client.approvals()[0].id, "Yes", by="ada")
    fleet.start()
    fleet.until(lambda: is_at_rest(run))
    fleet.stop()
    Path("deployed").touch()
    fleet.start()
    fleet.until(lambda: KILLED in run.needs())
    assert len(fleet.deaths) <= 3


def test_a_suspect_step_is_not_poisoned_by_a_run_that_is_no_suspect_yet(client, fleet):
    run = client.start("innocent", {"name": "open"})
    fleet.start()
    for attempt in (1, 2, 3):
        fleet.until(lambda attempt=attempt: [it.attempts for it in run.steps() if it.status == "running"] == [attempt])
        if attempt < 3:
            fleet.workers[0].kill()
    bad = client.start("at_once", {"how": "exit"})
    fleet.until(lambda: len(fleet.deaths) == 3)
    Path("open").touch()
    fleet.until(lambda: bad.status() == "stuck" and run.status() in ("succeeded", "failed"))
    assert run.result() == "open"


def test_a_step_that_kills_is_poisoned_and_the_suspect_runs_beside_it_are_not_parked(client, fleet):
    bad = client.start("poisoned")
    innocents = [client.start("innocent", {"name": "."}) for _ in range(10)]
    sql(bad, "UPDATE ripstop_runs SET takes = 2, advance_crashes = 2 WHERE workflow = 'innocent'")
    fleet.start()
    fleet.until(lambda: all(run.status() in ("stuck", "succeeded", "failed") for run in [bad, *innocents]))
    with pytest.raises(RunFailed, match="stopped 3 times while running it"):
        bad.result()
    assert {run.status() for run in innocents} == {"succeeded"}


def test_a_slow_advance_is_not_parked_for_the_crashes_of_steps_beside_it(client, fleet):
    fleet.start()
    wait_for_step(client.start("poisoned", {"after": 3}), "poison#1", "running")
    run = client.start("at_once", {"how": "doze"})
    fleet.workers[0].kill()
    sql(run, "UPDATE ripstop_runs SET advance_crashes = 2 WHERE workflow = 'at_once'")
    fleet.until(lambda: len(fleet.deaths) == 3)
    Path("mended").touch()
    fleet.until(lambda: run.status() in ("stuck", "succeeded"))
    assert run.status() == "succeeded"


def test_clean_stops_count_against_no_run(client, fleet):
    run = client.start("at_once", {"how": "doze"})
    for _ in range(3):
        fleet.start()
        fleet.until(lambda: sql(run, "SELECT advancer FROM ripstop_runs")[0]["advancer"])
        fleet.stop()
        assert sql(run, "SELECT advance_crashes, takes FROM ripstop_runs") == [{"advance_crashes": 0, "takes": 0}]
    Path("mended").touch()
    fleet.start()
    assert run.result(60) == "done"
