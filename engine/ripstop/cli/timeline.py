"""A run's journal as a timeline for a person."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.text import Text

from ripstop.base.escaping import visible
from ripstop.cli.folding import quoted
from ripstop.cli.output import aligned, styled_status
from ripstop.cli.text import length_of_time, literal, local_time, name, named, shorten
from ripstop.cli.wording import cost, is_accounting, labels, script_note, spent
from ripstop.client import Event, RunInfo, StepInfo, Usage
from ripstop.client.info import key_as_asked
from ripstop.client.waits import awaited
from ripstop.kernel.budgets.budget import Spend
from ripstop.kernel.records import DRAW, SCRIPT_KEY, SHARE, Kind
from ripstop.kernel.states import Priority, RunStatus, StepStatus

_WIDTH = 100  # of a value; --json has them whole
_INDENT = " " * 10
_VERBS = {"approve": "approved", "reject": "rejected", "answer": "answered"}
_RESOLUTIONS = {"happened": "it happened", "retry": "run it again", "fail": "it did not happen"}
_TOLD_BY_ROWS = ("run_", "step_", "status_", "approval_")
_OPERATIONS = {
    "cancel": "asked to cancel",
    "terminate": "terminated",
    "resume": "resumed",
    "erase": "erased",
    "restored": "the journal was found to have lost commits",
    "nothing_lost": "the journal was found to have lost nothing",
}
_ATTEMPTS = {"unknown": "has an unknown outcome", "not_started": "was not started"}


def lines(run: RunInfo, steps: Sequence[StepInfo], history: Iterable[Event]) -> Iterator[Text]:
    start = run.created_at.timestamp()
    events: dict[str | None, list[Text]] = defaultdict(list)
    for event in history:
        if not event.type.startswith(_TOLD_BY_ROWS):
            line = f"{_offset(event.time.timestamp() - start)} {_event(event.type, event.data)}"
            key = event.data.get("superseded_as", event.step)
            events[key].append(Text(visible(line), "bold red" if event.type == "duplicate" else "yellow"))

    yield Text.assemble((f"Run {visible(name(run.id))}", "bold"), f" of {run.workflow}: ", styled_status(run.status))
    took = f", took {length_of_time(run.ended_at.timestamp() - start)}" if run.ended_at else ""
    starter = f", by {name(run.started_by)}" if run.started_by else ""
    yield Text(visible(f"Started  {local_time(run.created_at)}{starter}{took}"))
    yield from (Text(visible(f"{label:<9}{value}")) for label, value in _facts(run).items() if value)
    if run.inputs:
        yield Text(f"Inputs   {shorten(named(run.inputs), _WIDTH)}")
    charged = _charged_for_children(steps)
    for child, total in charged.items():
        events[child].append(_detail("used", _as_spent(total)))
    if steps := [step for step in steps if not is_accounting(step.kind, step.name) or step.waits_for == DRAW]:
        header = ("AT".ljust(len(_INDENT) - 2), "KIND", "STEP", "STATUS", "ATTEMPTS", "TOOK")
        heading, *rows = aligned([header, *(_row(step, start) for step in steps)])
        yield from (Text(), Text(heading.plain, "bold"))
        for row, step in zip(rows, steps, strict=True):
            yield row
            yield from (Text.assemble(_INDENT, line) for line in [*_asked(step), *events[step.key], *_outcome(step)])
    if ending := [*events[None], *_ending(run)]:
        yield from (Text(), *ending)
    if charged:
        yield Text(f"Children {_as_spent(sum(charged.values(), Spend()))}")
    yield from _traceback(run, steps)


def _traceback(run: RunInfo, steps: Sequence[StepInfo]) -> Iterator[Text]:
    """The run's, or else that of the last step that has one. --json has them all."""
    last = next((step for step in reversed(steps) if step.traceback and not step.superseded), None)
    if traceback := run.traceback or (last and last.traceback):
        whose = "" if run.traceback or not last else f" of {last.key}"
        yield from (Text(), Text(visible(f"Traceback{whose}, innermost call first"), "bold"))
        yield from map(Text, quoted(traceback))


def _as_spent(total: Spend) -> str:
    return spent(Usage(total.tokens, total.calls, total.usd))


def _charged_for_children(steps: Sequence[StepInfo]) -> dict[str, Spend]:
    """What each child spent from this run's budgets, by the key of the child's step."""
    totals: dict[str, Spend] = defaultdict(Spend)
    for step in steps:
        if step.kind == Kind.BUDGET and step.name == SHARE and step.result:
            totals[step.key.rpartition("/")[0]] += sum(map(Spend.from_plain, step.result["spends"]), Spend())
    return {child: total for child, total in totals.items() if total.calls}


def _facts(run: RunInfo) -> dict[str, str | None]:
    return {
        "User": run.user and name(run.user),
        "Priority": None if run.priority == Priority.NORMAL else run.priority,
        "Delayed": f"until {local_time(run.starts_at)}" if run.starts_at else None,
        "Deadline": local_time(run.deadline_at) if run.deadline_at else None,
        "Restored": f"{local_time(at)}, while it was open: its `once` steps ask first"
        if (at := run.restored_at)
        else None,
        "Parent": run.parent,
        "Fork of": run.forked_from,
        "Forks": ", ".join(map(name, run.forks)),
        "Retries": str(run.retries or ""),
        "Labels": labels(run),
    }


def _row(step: StepInfo, start: float) -> tuple[str | Text, ...]:
    at, took = _offset(step.created_at.timestamp() - start), ""
    if step.settled_at:
        took = length_of_time((step.settled_at - (step.started_at or step.created_at)).total_seconds())
    key = f"{key_as_asked(step.key)} (earlier try)" if step.superseded else step.key
    return at, step.kind, key, styled_status(step.status), str(step.attempts or ""), took


def _offset(seconds: float) -> str:
    return f"+{length_of_time(max(seconds, 0))}"


def _detail(label: str, text: str, style: str = "dim") -> Text:
    return Text(f"{label:<7}{shorten(text, _WIDTH)}", style)


def _asked(step: StepInfo) -> Iterator[Text]:
    if step.kind == Kind.AGENT:
        yield _detail("prompt", literal(step.input.get("prompt")))
    elif step.kind == Kind.NOTE and "message" in step.input:
        yield _detail("warns", step.input["message"], "yellow")
    elif (note := script_note(step.kind, step.name, step.input)) is not None:
        yield from (Text(visible(f"{'     | ' if n else 'says   '}{line}")) for n, line in enumerate(note.split("\n")))
    elif (
        step.kind != Kind.MODEL and key_as_asked(step.key) != SCRIPT_KEY and step.input
    ):  # a model's input only points at earlier steps
        yield _detail("in", named(step.input))
    if step.business_key:
        yield Text(visible(f"key    {step.business_key}"), "dim")


def _outcome(step: StepInfo) -> Iterator[Text]:
    if step.waits_for:
        yield Text(visible(f"waits  {awaited(step, local_time)}"), "yellow")
    elif step.child:
        yield Text(visible(f"child  {step.child}"), "dim")
    if step.status != StepStatus.SUCCEEDED or step.kind == Kind.CANCEL:
        if step.error:
            yield _detail("error", step.error, "red")
        if step.place:
            yield Text(visible(f"at     {step.place}"), "red")
        if step.unsure:
            yield _detail("unsure", "it may have taken effect", "yellow")
    elif step.kind == Kind.AGENT:
        tools = ", ".join(tool["name"] for tool in step.result["tools"]) or "no tools"
        yield _detail("uses", f"{step.result['model']} with {tools}")
    elif step.kind == Kind.RELEASE:
        yield _detail("out", "released" if step.result else "the key held nothing, so nothing was released")
    elif key_as_asked(step.key) == SCRIPT_KEY:
        yield _detail("pins", ", ".join(step.result["bundle"]["files"]))
    elif step.kind == Kind.MODEL:
        message = step.result["message"]
        if message.get("content"):
            yield _detail("says", literal(message["content"]))
        for call in message.get("tool_calls") or ():
            yield _detail("calls", f"{call['function']['name']} {call['function']['arguments']}")
        if step.usage:
            yield _detail("used", cost(step.usage))
    elif step.result is not None:
        yield _detail("out", literal(step.result))


def _event(kind: str, data: dict[str, Any]) -> str:
    comment = f": {shorten(literal(data['comment']), _WIDTH)}" if data.get("comment") else ""
    by = name(data.get("by") or "")
    match kind:
        case "decision" if data.get("recounted"):
            return "the edited call has the approvals that it needs"
        case "decision" | "partial_approval":
            edit = f", with {shorten(named(data['edit']), _WIDTH)}" if data.get("edit") else ""
            return f"{_VERBS[data['decision']]} by {by}{_tally(data)}{edit}{comment}"
        case "reminder":
            return "a reminder fell due"
        case "escalation":
            return f"escalated to the role {name(data['role'])}"
        case "recount" if data["approvers"] is None:
            return "its rule could not say how many approvers the edited call needs"
        case "recount":
            voided = ", and approvals of its unchecked form are void" if "voids" in data else ""
            return f"the edited call needs {data['approvers']} approvers{voided}"
        case "resolution":
            return f"resolved by {by} ({_RESOLUTIONS[data['resolution']]}){comment}"
        case "attempt":
            return f"attempt {data['attempt']} {_ATTEMPTS.get(data['outcome'], data['outcome'])}{_cause(data)}"
        case "reconciled":
            return "reconciled: it had happened, so it was not run again"
        case "reused" if key_as_asked(data["step"]) != data["step"]:
            return (
                f"not run again: it has the outcome of {key_as_asked(data['step'])} (earlier try) of run {data['run']}"
            )
        case "reused":
            return f"its key was already used by step {data['step']} of run {data['run']}"
        case "late_result":
            return f"attempt {data['attempt']} reported late: {shorten(literal(data['result']), _WIDTH)}"
        case "duplicate":
            other = f"step {data['step']} of run {data['run']}"
            return f"DUPLICATE: attempt {data['attempt']} took effect, and {other} made the call again"
        case "bad_edit":
            return f"the {data.get('of', 'edit')} was refused: {shorten(data['problem'], _WIDTH)}"
        case "signal":
            return f"signal {data['name']}: {shorten(literal(data['value']), _WIDTH)}"
        case "signal_returned":
            return "the workflow did not look at this signal, so it went back"
        case "signal_set_aside":
            return f"this signal does not fit, and was set aside: {shorten(data['problem'], 3 * _WIDTH)}"
        case "operation" if data["operation"] == "retry":
            where = f" from step {data['step']}" if data["step"] else ""
            despite = f", despite {shorten(', '.join(data['repeats']), _WIDTH)}" if data["repeats"] else ""
            return f"retried by {by}{where}{despite}. It had ended with{_cause(data).removeprefix(':') or ' no error'}"
        case "operation" if data["operation"] == "fork":
            repeats = f", repeating {shorten(', '.join(data['repeats']), _WIDTH)}" if data["repeats"] else ""
            return f"forked by {by} from step {data['step']} of run {data['run']}{repeats}"
        case "operation":
            reason = f": {shorten(literal(data['reason']), _WIDTH)}" if data.get("reason") else ""
            return f"{_OPERATIONS.get(data['operation'], data['operation'])} by {by}{reason}"
    return f"{kind}: {shorten(named(data), _WIDTH)}"


def _cause(data: dict[str, Any]) -> str:
    place = f", at {data['place']}" if data["place"] else ""
    return f": {shorten(data['error'], _WIDTH)}{place}" if data["error"] else ""


def _tally(data: dict[str, Any]) -> str:
    notes = []
    if (data.get("approvers") or 1) > 1:
        notes.append(f"{len(data['approved_by'])} of {data['approvers']} approvals")
    if data.get("voids"):
        notes.append(f"voids the approval of {', '.join(map(name, data['voids']))}")
    return f" ({'; '.join(notes)})" if notes else ""


def _ending(run: RunInfo) -> Iterator[Text]:
    if run.status == RunStatus.SUCCEEDED:
        yield Text(f"Result   {shorten(literal(run.result), 10 * _WIDTH)}")
    elif run.error and run.status != RunStatus.STUCK:
        yield Text(f"Error    {shorten(run.error, 10 * _WIDTH)}", "red")
    if run.usage.calls:
        yield Text(f"Usage    {spent(run.usage)}")
