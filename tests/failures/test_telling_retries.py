"""What events, the audit trail and `show` say of a run that failed and was retried."""

import pytest

from ripstop import App
from ripstop.cli import main
from ripstop.testing import Harness


def shop(faults):
    app = App()

    @app.step(effect="read", retries=1, backoff=0)
    def look() -> None:
        if faults:
            raise faults.pop()

    @app.workflow
    async def job(ctx):
        await ctx.step(look)

    return app


def told(events):
    return [(it.type, it.step, it.data.get("status")) for it in events if it.type != "status_changed"]


def test_a_cursor_from_any_time_before_a_retry_goes_on_rightly():
    with Harness(shop([KeyError()] * 4)) as harness:
        (run := harness.start("job")).wait()
        before = list(run.events())
        for _ in range(2):
            run.retry()
            run.wait()
            assert list(run.events(before[-1].cursor))[-1].type == "run_ended"
        whole = list(run.events())
        for n, event in enumerate(before[:-1], 1):
            assert told([*before[:n], *run.events(event.cursor)]) == told(whole)
        for n, event in enumerate(whole, 1):
            assert told(run.events(event.cursor)) == told(whole[n:])
    one_try = ["step_issued", "step_started", "attempt", "step_started", "step_settled", "operation"]
    last_try = ["step_issued", "step_started", "step_settled"]
    assert [event.type for event in whole] == ["run_started", *one_try * 2, *last_try, "run_ended"]
    issued = [(it.step, it.data.get("superseded_as")) for it in whole if it.type == "step_issued"]
    assert issued == [("look#1", "retried:1/look#1"), ("look#1", "retried:2/look#1"), ("look#1", None)]


def test_show_and_the_audit_trail_tell_each_try(capsys):
    def show(id):
        with pytest.raises(SystemExit):
            main(["show", id])
        return capsys.readouterr().out

    app = shop([KeyError("iban"), OSError("down")])
    client = app.client()
    with app.worker():
        (run := client.start("job", id="r")).wait(30)
        failed = show("r")
        run.fork(id="other").wait(30)
        run.retry(by="bo")
        run.result(30)
    assert "attempt 1 failed: OSError: down, at " in failed and "ripstop retry r" in failed
    assert "Traceback, innermost call first\n  | KeyError: 'iban'\n" in failed and "raise faults.pop()" in failed
    retried = show("r")
    for part in ("Forks    other", "Retries  1", "look#1 (earlier try)", "attempt 1 failed", "retried by bo. It had"):
        assert part in retried
    assert "Traceback" not in retried and "Fork of  r" in show("other")
    records = list(client.export("r"))
    (retry,) = [each for each in records if each["outcome"] == "retry"]
    assert (retry["by"], retry["details"]) == ("bo", {"step": None, "repeats": []}) and "iban" in retry["error"]
    assert records[0]["details"]["retries"] == 1 and "faults.pop" not in str(records)
    assert [each["step"] for each in records if (each["details"] or {}).get("superseded")] == ["retried:1/look#1"]
