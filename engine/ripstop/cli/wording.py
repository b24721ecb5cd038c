"""What several commands say of runs and approvals. The lines are raw: printing makes them safe."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from ripstop.cli.text import command, literal, shorten
from ripstop.client import ApprovalInfo, RunInfo, StepInfo, Usage
from ripstop.client.info import describe_doubt
from ripstop.kernel.records import BOUND, DEFAULTS, DRAW, GRANT, LIMITED, NOTE, OBSERVE, SHARE, SPEND, Kind
from ripstop.kernel.states import ENDED, RunStatus, StepStatus


def run_as_json(run: RunInfo, steps: Sequence[StepInfo]) -> dict[str, Any]:
    return run.as_json() | {"steps": [step.as_json() for step in steps]}


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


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
    return ", ".join(f"{name}={value}" for name, value in run.labels.items())


def awaited(step: StepInfo) -> str:
    """What a waiting step waits for."""
    what = {
        "time": "its timer",
        "signal": f"the signal {step.name}",
        "child": f"its child run {step.child}",
        "key": f"another call with the key {step.business_key} (`ripstop keys show` names it)",
        "seat": "a place under its concurrency limit",
        "rate": "its turn under its rate limit",
        "retry": "its next attempt",
        "reconcile": "evidence of whether it happened",
        "draw": "room in its parent's budget",
        "code": "a worker whose code takes its arguments",
    }.get(step.waits_for or "", step.waits_for)
    return f"for {what}" + (f", until {local_time(step.waits_until)}" if step.waits_until else "")


def script_note(kind: str, name: str, facts: Any) -> str | None:
    """What a script's `note` or `observe` says. None for any other step."""
    if kind != Kind.NOTE or name not in (NOTE, OBSERVE):
        return None
    return f"{facts['label']}: {facts['text']}" if name == OBSERVE else str(facts["text"])


def request(approval: ApprovalInfo) -> list[str]:
    """All that a person decides on, with nothing cut short."""
    terms = [f"step {approval.step}"]
    if approval.role:
        terms.append(f"role {approval.role}")
    if approval.expires_at:
        terms.append(f"expires {local_time(approval.expires_at)}")
    if approval.kind == "approval":
        lines = [f"Run {approval.run} needs approval of {approval.name} ({', '.join(terms)})"]
        lines += [f"  {line}" for text in (approval.question, approval.reason) for line in (text or "").splitlines()]
        lines += [f"    {name} = {literal(value)}" for name, value in approval.arguments.items()]
    else:
        lines = [f"Run {approval.run} needs an answer ({', '.join(terms)})"]
        lines += [f"    {line}" for line in (approval.question or "").split("\n")]
        if (schema := approval.schema or {}) and schema != {"type": "string"}:
            lines.append(f"  The answer must fit: {literal(schema)}")
    if approval.problem:
        lines.append(f"  An earlier edit was refused: {approval.problem}")
    return lines


def how_to_decide(approval: ApprovalInfo) -> list[str]:
    if approval.kind == "question":
        lines = [f"  Answer:   {command('answer', approval.id, 'VALUE')}"]
    else:
        lines = [f"  Approve:  {command('approve', approval.id)}"]
    if approval.editable:
        edits = " ".join(f"--edit {name}=VALUE" for name in approval.editable)
        lines.append(f"  Edit:     {command('approve', approval.id, options=edits)}")
    return [*lines, f"  Reject:   {command('reject', approval.id)}"]


def doubt(run: str, step: StepInfo) -> list[str]:
    """What a step with an unknown outcome waits for, with the commands that end the wait."""

    def resolve(option: str) -> str:
        return command("resolve", run, step.key, options=f"--attempt {step.attempts} {option}")

    assert step.doubt
    stands = "is in doubt at" if step.status == StepStatus.IN_DOUBT else "waits for the outcome of"
    lines = [f"Run {run} {stands} step {step.key}: {shorten(step.error or 'no cause is known', 300)}"]
    lines += [f"  {sentence}" for sentence in describe_doubt(step.doubt, local_time)]
    lines.append(f"  If it happened:     {resolve('--happened')} [JSON]")
    if step.doubt.waits_for != "call":
        lines += [f"  If not, run again:  {resolve('--retry')}", f"  If not, give up:    {resolve('--fail')}"]
    return lines


def needs(run: RunInfo, steps: Sequence[StepInfo], approvals: Sequence[ApprovalInfo]) -> list[str]:
    """What the run waits for that a person can give, with the commands that give it."""
    lines = []
    if run.status == RunStatus.STUCK:
        lines += (run.error or f"Run {run.id} is stuck.").split("\n")
        lines.append(f"  Once the code is fixed:  {command('resume', run.id)}")
    elif not run.served and run.status not in ENDED and not (run.starts_at and run.starts_at > datetime.now(UTC)):
        lines.append(f"No worker has served this run. Start one that has {run.workflow} and the queue {run.queue}:")
        lines.append(f"  ripstop worker SOURCE --queue {run.queue}")
    for step in steps:
        if step.doubt:
            lines += doubt(run.id, step)
    for name in dict.fromkeys(step.name for step in steps if step.waits_for == "signal"):
        lines.append(f"Run {run.id} waits for a signal:  {command('signal', run.id, name)} [VALUE]")
    for approval in approvals:
        lines += [*request(approval), *how_to_decide(approval)]
    return lines
