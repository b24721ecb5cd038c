"""What several commands say of runs and steps. The lines are raw: printing makes them safe."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from ripstop.cli import requests
from ripstop.cli.folding import folded, quoted
from ripstop.cli.text import command, local_time, name, shorten
from ripstop.client import ApprovalInfo, RunInfo, StepInfo, Usage, waits
from ripstop.client.info import describe_doubt
from ripstop.kernel.records import BOUND, DEFAULTS, DRAW, GRANT, LIMITED, NOTE, OBSERVE, SHARE, SPEND, Kind
from ripstop.kernel.states import RunStatus, StepStatus


def run_as_json(run: RunInfo, steps: Sequence[StepInfo]) -> dict[str, Any]:
    return run.as_json() | {"steps": [step.as_json() for step in steps]}


def spent(usage: Usage) -> str:
    if not usage.calls:
        return ""
    return f"{usage.calls:,} model call{'s' * (usage.calls != 1)}, {cost(usage)}"


def cost(usage: Usage) -> str:
    places = 4 if usage.usd >= Decimal("0.001") else 6
    return f"{usage.tokens:,} tokens" + (f", ${usage.usd:.{places}f}" if usage.usd else "")


def is_accounting(kind: str, name: str) -> bool:
    """Whether a step is only the engine's own bookkeeping, which a person need not follow."""
    return kind in (Kind.BUDGET, Kind.NOTE) and name in (BOUND, DEFAULTS, DRAW, LIMITED, SPEND, SHARE, GRANT)


def labels(run: RunInfo) -> str:
    return ", ".join(f"{name(label)}={name(value)}" for label, value in run.labels.items())


def script_note(kind: str, name: str, facts: Any) -> str | None:
    """What a script's `note` or `observe` says. None for any other step."""
    if kind != Kind.NOTE or name not in (NOTE, OBSERVE):
        return None
    return f"{facts['label']}: {facts['text']}" if name == OBSERVE else str(facts["text"])


def doubt(run: str, step: StepInfo) -> list[str]:
    """What a step with an unknown outcome waits for, with the commands that end the wait."""

    def resolve(option: str) -> str:
        return command("resolve", run, step.key, options=f"--attempt {step.attempts} {option}")

    assert step.doubt
    stands = "is in doubt at" if step.status == StepStatus.IN_DOUBT else "waits for the outcome of"
    lines = folded(f"Run {name(run)} {stands} step {step.key}: {shorten(step.error or 'no cause is known', 300)}")
    lines += [f"  {sentence}" for sentence in describe_doubt(step.doubt, local_time)]
    lines.append(f"  If it happened:     {resolve('--happened')} [JSON]")
    if step.doubt.waits_for != "call":
        lines += [f"  If not, run again:  {resolve('--retry')}", f"  If not, give up:    {resolve('--fail')}"]
    return lines


def needs(run: RunInfo, steps: Sequence[StepInfo], approvals: Sequence[ApprovalInfo]) -> list[str]:
    """What the run waits for that a person can give, with the commands that give it."""
    lines = []
    if run.status == RunStatus.STUCK:
        lines += [f"Run {name(run.id)} is stuck.", *(quoted(run.error) if run.error else ())]
        lines.append(f"  Once the code is fixed:  {command('resume', run.id)}")
    elif run.status == RunStatus.FAILED:
        lines.append(f"Once the cause is mended, go on from the failure:  {command('retry', run.id)}")
    elif unserved := waits.lacks_a_worker(run):
        lines.append(f"{unserved}:")
        lines.append(f"  ripstop worker SOURCE --queue {run.queue}")
    for step in steps:
        if step.doubt:
            lines += doubt(run.id, step)
    for signal in dict.fromkeys(step.name for step in steps if step.waits_for == "signal"):
        lines.append(f"Run {name(run.id)} waits for a signal:  {command('signal', run.id, signal)} [VALUE]")
    for approval in approvals:
        lines += [*requests.lines(approval), *requests.how_to_decide(approval)]
    return lines
