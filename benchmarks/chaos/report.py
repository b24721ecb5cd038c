"""A trial's outcome, as a Markdown table."""

import statistics
from collections import Counter

from benchmarks.chaos.audit import takeovers
from benchmarks.chaos.faults import Kind
from benchmarks.chaos.trial import Outcome, Trial

_CASES_SHOWN = 10


def describe(trial: Trial, outcome: Outcome) -> str:
    kinds, events = Counter(fault.kind for fault in outcome.faults), Counter(note.event for note in outcome.notes)
    every, clear = takeovers(outcome.notes, outcome.faults, trial.lease)
    in_flight = [fault.in_flight for fault in outcome.faults]
    rows: dict[str, int | str] = {
        "Runs": trial.runs,
        "Effects in the ledger": outcome.effects,
        "Faults": len(outcome.faults),
        **{f"Faults: {kind}": kinds[kind] for kind in Kind},
        "Payments in flight at a fault": f"least {min(in_flight)}, median {statistics.median(in_flight):g}",
        "Calls cut short by SIGKILL": len(outcome.interrupted),
        "Reconcile found the payment": events["found"],
        "Reconcile found none": events["not_found"],
        "The operator resolved: it happened": outcome.resolved["happened"],
        "The operator resolved: retry": outcome.resolved["retry"],
        "Repeats absorbed by an idempotency key (SIGSTOP phase only)": events["absorbed"],
        "Kill to next attempt, with no database outage near": _spread(clear, trial.lease),
        "Kill to next attempt, all": _spread(every, trial.lease),
        **{name: len(cases) for name, cases in outcome.violations.items()},
    }
    lines = [
        f"Seed {trial.seed}, hand-over {'on' if trial.hand_over else 'off'}, lease {trial.lease:g} s, "
        f"{outcome.seconds:.0f} s in all.\n",
        "| Measure | Result |\n|---|---|",
        *(f"| {name} | {value if isinstance(value, str) else format(value, ',')} |" for name, value in rows.items()),
        "",
        *(f"{name}: {case}" for name, cases in outcome.violations.items() for case in cases[:_CASES_SHOWN]),
    ]
    return "\n".join(lines)


def _spread(seconds: list[float], lease: float) -> str:
    if not seconds:
        return "no case"
    median = statistics.median(seconds)
    return f"median {median:.1f} s ({median / lease:.2f} leases), longest {max(seconds):.1f} s, of {len(seconds)}"
