"""Holds the ledger and the journal against the plans."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from benchmarks.chaos.bank import Note
from benchmarks.chaos.faults import Fault, Kind
from benchmarks.chaos.plans import Plan
from benchmarks.chaos.receiver import IN_FLIGHT
from ripstop.client import RunInfo, StepInfo
from ripstop.kernel.states import ENDED

_OF_DATABASE = Kind.POSTGRES_RESTART, Kind.POSTGRES_CRASH, Kind.POOLER_RESTART, Kind.FAILOVER
_OUTAGES = *_OF_DATABASE, Kind.GARBAGE, Kind.DOWN, Kind.BLACK_HOLE  # each delays a lookup


def violations(
    plans: Sequence[Plan], paid: Mapping[str, list[int]], runs: Mapping[str, RunInfo], steps: Sequence[StepInfo]
) -> dict[str, list[str]]:
    """Each kind of violation, with its cases. `steps` are those of the runs that are still open."""
    due = {payment.name: payment.due for plan in plans for payment in plan.payments}
    totals = {plan.run: sum(payment.due for payment in plan.payments) for plan in plans}
    return {
        "Duplicate effects": [f"{name} was paid {amounts}" for name, amounts in paid.items() if len(amounts) > 1],
        "Missing effects": [name for name, amount in due.items() if amount and not paid.get(name)],
        "Effects that were not approved": [
            f"{name} was paid {amounts}, and {due.get(name, 0)} was due"
            for name, amounts in paid.items()
            if any(amount != due.get(name, 0) for amount in amounts)
        ],
        "Lost runs": [id for id in totals if id not in runs],
        "Hanging runs": [f"{id} is {run.status}" for id, run in runs.items() if run.status not in ENDED],
        "Runs that ended wrongly": [
            f"{id} {run.status} with {run.error or run.result}, and {totals.get(id)} was due"
            for id, run in runs.items()
            if run.status in ENDED and (run.status, run.result) != ("succeeded", totals.get(id))
        ],
        "Steps left to a person": [f"{step.input}: {step.error}" for step in steps if step.status == "in_doubt"],
    }


def flaws(planned: Sequence[Kind], faults: Sequence[Fault], booked_late: Sequence[float]) -> dict[str, list[str]]:
    """The ways in which a trial can prove less than it claims to."""
    happened = {fault.kind for fault in faults if fault.happened}
    return {
        "Faults with no payment in flight": [fault.kind for fault in faults if not fault.in_flight],
        "Kinds of fault that never happened": [kind for kind in planned if kind not in happened],
        "Bookings later than in_flight": [f"after {delay:.1f} s" for delay in booked_late if delay >= IN_FLIGHT],
    }


def takeovers(notes: Sequence[Note], faults: Sequence[Fault], lease: float) -> tuple[list[float], list[float]]:
    """Seconds from the kill of a call to reconcile's first answer: all, and those with no outage near.

    Steps with no reconcile function wait for the operator, and are left out.
    """
    killed_at = {fault.victim: fault.began for fault in faults if fault.kind == Kind.KILL}
    outages = [fault for fault in faults if fault.kind in _OUTAGES]
    by_step = defaultdict(list)
    for note in notes:
        by_step[note.attempt.run, note.attempt.step].append(note)
    every, clear = [], []
    for history in by_step.values():
        for before, after in pairwise(history):
            killed = killed_at.get(before.attempt.pid)
            cut_short = before.event == "began" and after.event in ("found", "not_found")
            if killed is not None and cut_short and before.at <= killed <= after.at:
                every.append(after.at - killed)
                if not any(outage.began < after.at and outage.ended + lease > killed for outage in outages):
                    clear.append(after.at - killed)
    return every, clear
