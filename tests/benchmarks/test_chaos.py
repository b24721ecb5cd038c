"""The chaos harness sees each violation that it claims to look for."""

import re
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from benchmarks.chaos.audit import flaws, takeovers, violations
from benchmarks.chaos.bank import Attempt, Note, open_bank
from benchmarks.chaos.faults import Fault, Kind, deal
from benchmarks.chaos.plans import Payment, Plan, make_plans
from benchmarks.chaos.receiver import IN_FLIGHT, Receiver
from benchmarks.chaos.trial import PHASES, least_faults

PLANS = [Plan("run", [[Payment("edited", 500, "blind", "edit")], [Payment("refused", 300, "blind", "reject")]])]
PAYMENT = {"payment": "one", "amount": "5", "sent": "0"}
SOUND = {
    "paid": {"edited": [250]},
    "runs": {"run": SimpleNamespace(status="succeeded", result=250, error=None)},
    "steps": [SimpleNamespace(status="waiting")],
}
EVERY_FAULT = [Fault(kind, 0, 1, in_flight=3) for kind in Kind]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"paid": {"edited": [250, 250]}}, ["Duplicate effects"]),
        ({"paid": {}}, ["Missing effects"]),
        ({"paid": {"edited": [500]}}, ["Effects that were not approved"]),
        ({"paid": {"edited": [250], "refused": [300]}}, ["Effects that were not approved"]),
        ({"runs": {}}, ["Lost runs"]),
        ({"runs": {"run": SimpleNamespace(status="in_doubt")}}, ["Hanging runs"]),
        ({"runs": {"run": SimpleNamespace(status="failed", result=None, error="x")}}, ["Runs that ended wrongly"]),
        ({"steps": [SimpleNamespace(status="in_doubt", input={}, error="x")]}, ["Steps left to a person"]),
    ],
)
def test_the_audit_names_each_violation(change, expected):
    assert [name for name, cases in violations(PLANS, **SOUND | change).items() if cases] == expected


@pytest.mark.parametrize(
    ("faults", "booked_late", "expected"),
    [
        (EVERY_FAULT, [IN_FLIGHT - 1], []),
        ([*EVERY_FAULT, Fault(Kind.FLUSH, 0, 1, in_flight=0)], [], ["Faults with no payment in flight"]),
        (EVERY_FAULT[1:], [], ["Kinds of fault that never happened"]),
        ([*EVERY_FAULT[:-1], replace(EVERY_FAULT[-1], met=0)], [], ["Kinds of fault that never happened"]),
        (EVERY_FAULT, [IN_FLIGHT + 1], ["Bookings later than in_flight"]),
    ],
)
def test_the_audit_names_each_flaw_of_a_trial(faults, booked_late, expected):
    assert [name for name, cases in flaws(list(Kind), faults, booked_late).items() if cases] == expected


def test_the_bank_books_late_and_a_lookup_meanwhile_finds_nothing(tmp_path, monkeypatch):
    timers = []
    monkeypatch.setattr("threading.Timer.start", lambda timer: timers.append(timer))
    monkeypatch.setattr("threading.Timer.join", lambda timer: None)
    ledger, _ = open_bank(tmp_path)
    with Receiver(ledger, Random(1)) as bank:
        bank.mood = "late"
        assert b" 200 " not in bank.answer(True, PAYMENT)
        assert bank.answer(False, PAYMENT).endswith(b'{"paid": []}')
        (timer,) = timers
        timer.function(*timer.args)
        assert bank.answer(False, PAYMENT).endswith(b'{"paid": [5]}')
        assert (bank.mistreated, len(bank.booked_late)) == (["late"], 1)


@pytest.mark.parametrize(("mood", "booked"), [("garbage", range(1, 100)), ("down", [0])])
def test_an_upset_bank_gives_no_usable_answer_and_behind_garbage_books_some(tmp_path, mood, booked):
    ledger, _ = open_bank(tmp_path)
    with Receiver(ledger, Random(1)) as bank:
        bank.mood = mood
        replies = [bank.answer(pays, PAYMENT) for pays in [True, False] * 100]
    assert not any(b'"paid"' in reply or b'"fresh"' in reply for reply in replies)
    assert len(ledger.amounts("one")) in booked
    assert bank.mistreated == [mood] * 200


def test_the_ledger_deduplicates_only_by_an_idempotency_key(tmp_path):
    ledger, _ = open_bank(tmp_path)
    assert [ledger.pay("plain", 5), ledger.pay("plain", 5)] == [True, True]
    assert [ledger.pay("keyed", 5, key) for key in ("one", "one", "two")] == [True, False, True]
    assert ledger.everything() == {"plain": [5, 5], "keyed": [5, 5]}


def test_each_phase_has_all_its_faults_and_only_freezing_needs_a_key():
    phases = [phase for some in PHASES.values() for phase in some]
    assert {kind for phase in phases for kind in phase.shares} == set(Kind)
    for phase in phases:
        assert set(deal(phase.shares, len(phase.shares), Random(1))) == set(phase.shares)
        styles = {each.style for plan in make_plans("run", 20, phase.styles, Random(1)) for each in plan.payments}
        assert styles - {"blind"} == {"honoured" if Kind.FREEZE in phase.shares else "reconciled"}


def test_takeover_is_timed_from_the_kill():
    notes = [Note(9, "began", Attempt("run", "pay#1", 1, 7)), Note(12, "found", Attempt("run", "pay#1", 2, 8))]
    notes += [Note(at, "not_found", Attempt("run", "pay#2", 1, 7)) for at in (8, 15)]  # it was between two lookups
    kill = Fault(Kind.KILL, 10, 10, 1, victim=7)
    assert takeovers(notes, [kill], lease=2) == ([2], [2])
    assert takeovers(notes, [kill, Fault(Kind.POSTGRES_CRASH, 11, 11.5, 1)], lease=2) == ([2], [])


@pytest.mark.usefixtures("postgres", "redis")  # to be skipped or failed like any test that needs the servers
@pytest.mark.parametrize("setup", ["direct", "standby"])
def test_a_small_trial_passes(processes, setup):
    options = "--setup", setup, "--runs", 84, "--faults", least_faults(setup), "--lease", 1
    trial = processes.python("-m", "benchmarks.chaos", *options, cwd=Path(__file__).parents[2])
    assert trial.wait(170) == 0, trial.output()
    assert re.search(r"\| Effects in the ledger \| 2\d\d \|", trial.output())
