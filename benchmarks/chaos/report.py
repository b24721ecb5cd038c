"""A trial's outcome, as a Markdown table."""

import statistics
from collections import Counter

from benchmarks.chaos.audit import takeovers
from benchmarks.chaos.faults import MOODS, Fault, Kind
from benchmarks.chaos.receiver import IN_FLIGHT
from benchmarks.chaos.trial import Outcome, Trial

_CASES_SHOWN = 10


def describe(trial: Trial, outcome: Outcome) -> str:
    events = Counter(note.event for note in outcome.notes)
    every, clear = takeovers(outcome.notes, outcome.faults, trial.lease)
    in_flight = [fault.in_flight for fault in outcome.faults]
    rows: dict[str, int | str] = {
        "Runs": trial.runs,
        "Effects in the ledger": outcome.effects,
        "Faults that happened": sum(fault.happened for fault in outcome.faults),
        **{str(kind): _count(kind, outcome.faults) for kind in trial.kinds},
        "The latest booking": f"after {max(outcome.booked_late, default=0):.1f} s, with in_flight={IN_FLIGHT:g} s",
        "Payments in flight at a fault": f"least {min(in_flight)}, median {statistics.median(in_flight):g}",
        "Calls cut short by SIGKILL": len(outcome.interrupted),
        "Reconcile found the payment": events["found"],
        "Reconcile found none": events["not_found"],
        "The operator resolved: it happened": outcome.resolved["happened"],
        "The operator resolved: retry": outcome.resolved["retry"],
        "Repeats absorbed by an idempotency key (SIGSTOP phase only)": events["absorbed"],
        "Kill to reconcile, with no outage near": _spread(clear, trial.lease),
        "Kill to reconcile, all": _spread(every, trial.lease),
        **{name: len(cases) for name, cases in outcome.violations.items()},
    }
    lines = [
        f"Setup {trial.setup}, seed {trial.seed}, hand-over {'on' if trial.hand_over else 'off'}, "
        f"lease {trial.lease:g} s, {outcome.seconds:.0f} s in all.\n",
        "| Measure | Result |\n|---|---|",
        *(f"| {name} | {value if isinstance(value, str) else format(value, ',')} |" for name, value in rows.items()),
        "",
        *(f"{name}: {case}" for name, cases in outcome.violations.items() for case in cases[:_CASES_SHOWN]),
    ]
    return "\n".join(lines)


def _count(kind: Kind, faults: list[Fault]) -> str:
    dealt = [fault for fault in faults if fault.kind == kind]
    if not (met := [fault.met for fault in dealt if fault.met is not None]):
        return str(len(dealt))
    what = "requests" if kind in MOODS else "packets"
    return f"{sum(fault.happened for fault in dealt)} of {len(dealt)} tried; {what} affected: {sum(met):,}"


def _spread(seconds: list[float], lease: float) -> str:
    if not seconds:
        return "no case"
    median = statistics.median(seconds)
    return f"median {median:.1f} s ({median / lease:.2f} leases), longest {max(seconds):.1f} s, of {len(seconds)}"
