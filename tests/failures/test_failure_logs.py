"""Each failure is logged once, for an error tracker, and with no secret."""

import io
import logging
import traceback

import pytest

from ripstop import App, NotDone, StepFailed
from ripstop.cli import logs
from ripstop.journal.lifecycle import advances
from ripstop.testing import Harness

SECRET = "hunter2-in-the-source"


class Declined(Exception): ...


def logged(caplog):
    records = [record for record in caplog.records if record.name == "ripstop.failure"]
    return [(record.levelname, record.exc_info and record.exc_info[0]) for record in records]


def run_failing(error, *, wrap=False, reconcile=None, **options):
    app = App()

    @app.step(**options)
    def pay() -> None:
        raise error

    if reconcile:
        pay.reconcile(in_flight="0s")(reconcile)

    @app.workflow
    async def inner(ctx):
        try:
            await ctx.step(pay)
        except StepFailed as failure:
            if wrap:
                raise LookupError("no refund") from failure
            raise

    @app.workflow
    async def outer(ctx):
        await ctx.child(inner, {})

    with Harness(app) as harness:
        run = harness.start(outer)
        harness.skip("1m")
        return run.info()


def broken() -> None:
    raise OSError("no ledger")


PASSED_ON = ("WARNING", None)


@pytest.mark.parametrize(
    ("error", "options", "expected"),
    [
        (KeyError(), {"effect": "read", "retries": 1}, [("WARNING", KeyError), ("ERROR", KeyError), PASSED_ON]),
        (NotDone(), {"retries": 1}, [("WARNING", NotDone), ("ERROR", NotDone), PASSED_ON]),
        (Declined(), {"refusals": (Declined,)}, [("INFO", Declined), ("ERROR", StepFailed)]),
        (KeyError(), {"wrap": True}, [("ERROR", KeyError), ("ERROR", LookupError)]),
    ],
)
def test_what_needs_a_person_is_an_error_once(error, options, expected, caplog):
    caplog.set_level(logging.INFO, "ripstop")
    assert "raise error" in run_failing(error, **options).traceback
    assert logged(caplog) == [*expected, PASSED_ON]


def test_a_reconcile_function_that_keeps_failing_is_an_error_once(caplog):
    run_failing(KeyError(), retries=1, reconcile=broken)
    call, first, *later = logged(caplog)
    assert (call, first, set(later)) == (("WARNING", KeyError), ("ERROR", OSError), {("WARNING", OSError)})


def test_a_worker_that_loses_the_race_to_end_a_run_logs_nothing(caplog, monkeypatch):
    app, store, refusals = App(), advances.store, [None]
    monkeypatch.setattr(advances, "store", lambda *given: refusals.pop() if refusals else store(*given))

    @app.workflow
    async def job(ctx):
        raise KeyError("iban")

    with Harness(app) as harness:
        assert harness.start(job).wait() == "failed"
    assert not refusals and logged(caplog) == [("ERROR", KeyError)]


class WithLocals(logging.Formatter):
    """As error trackers do."""

    def formatException(self, exc_info):
        return "".join(traceback.TracebackException(*exc_info, capture_locals=True).format()) + repr(vars(exc_info[1]))


@pytest.mark.parametrize("formatter", [logging.Formatter, WithLocals, logs._Text, logs._Json])
def test_no_secret_is_stored_or_logged(formatter, monkeypatch, caplog):
    monkeypatch.setenv("BANK_API_KEY", SECRET)
    monkeypatch.setattr(logging.getLogger("ripstop.failure"), "propagate", False)
    handler = logging.StreamHandler(output := io.StringIO())
    handler.setFormatter(formatter())
    records = []
    handler.addFilter(lambda record: records.append(record) or True)
    monkeypatch.setattr(logging.getLogger("ripstop.failure"), "handlers", [handler])

    def log_in(key):
        raise PermissionError("x" * 990 + key)

    try:
        log_in("hunter2-in-the-source")
    except PermissionError as cause:
        cause.add_note(f"with {SECRET}")
        error = Declined("no")
        error.__cause__, error.key = ExceptionGroup(f"all of {SECRET}", [cause]), SECRET
    stored = run_failing(error).traceback
    assert 'log_in("***")' in stored and "with ***" in stored and "in log_in" in output.getvalue()
    assert "hunter2" not in stored + output.getvalue()
    assert records[0].exc_info[0].__name__ == "Declined"
