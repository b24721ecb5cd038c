"""Statements that cannot be reached, may not stand where they do, never end or race each other."""

from collections.abc import Iterable

from ripstop.loom.anatomy import all_statements, blocks, callees_first, statements, writes
from ripstop.loom.checking.report import Report
from ripstop.loom.declarations.approvals import is_approved
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.tree import Block, Statement
from ripstop.loom.syntax.values import Name, Number, Text

_LONGEST_NAME = 200
_LIVE = ("_budget", "_run")


def check(script: Script, report: Report) -> None:
    for workflow in script.workflows.values():
        if "'" in workflow.name.text or len(workflow.name.text) > _LONGEST_NAME:
            report.error(workflow.name, "value", f"A workflow's name has up to {_LONGEST_NAME} characters, and no '.")
        warn_of_repeats(workflow.parameters, "parameter", report)
        _block(workflow.body, None, report)
    for run in all_statements(script):
        if isinstance(run, tree.Run) and run.on_declined is not None and not is_approved(script, run):
            advice = "It runs only if the step itself needs approval. Add `approve` to ask always."
            report.warn(run, "unreachable", f"This `on_declined` has no `approve`. {advice}")
    for caller, call in callees_first(script)[1]:
        callee = call.workflow.text
        circle = (
            f"`{caller}` calls itself" if callee == caller else f"`{caller}` calls `{callee}`, which leads back to it"
        )
        advice = "A run fails when calls nest too deep, so prefer `loop until (...) max N`."
        report.warn(call.workflow, "recursion", f"{circle}. {advice}")


def warn_of_repeats(names: Iterable[Name], kind: str, report: Report) -> None:
    seen = set()
    for name in names:
        if name.text in seen:
            report.warn(name, "duplicate", f"The {kind} `{name.text}` is written twice. Keep one.")
        seen.add(name.text)


def _block(block: Block, within: str | None, report: Report, *, in_turn: bool = True) -> bool:
    """Whether every way through the block ends the workflow. `within` is a construct that `return` cannot leave."""
    ends = [_statement(statement, within, report) for statement in block]
    if in_turn and True in ends[:-1]:
        last = ends.index(True)
        message = f"This never runs: the statement on line {block[last].line} always ends the workflow."
        report.warn(block[last + 1], "unreachable", f"{message} Move it up, or remove it.")
    return any(ends)


def _statement(statement: Statement, within: str | None, report: Report) -> bool:
    _placement(statement, within, report)
    _units(statement, report)
    for name in writes(statement):
        if name.text in _LIVE or (isinstance(statement, tree.Set) and name.text.startswith("_")):
            report.error(name, "reserved", f"Names that begin with `_` are built in. Write `{name.text.lstrip('_')}`.")
    warn_of_repeats((argument.name for argument in vars(statement).get("arguments", ())), "argument", report)
    if isinstance(statement, tree.Parallel):
        _races(statement, report)
        return _block(statement.body, "parallel", report, in_turn=False)
    if isinstance(statement, tree.ForEach):
        _block(statement.body, "for each", report)
        _races_between_items(statement, report)
        for handler in (statement.on_exhausted, statement.on_too_many):
            _block(handler or (), within, report)
        return False
    ends = [_block(block, within, report) for block in blocks(statement).values()]
    if isinstance(statement, tree.Alt | tree.Guardrail):
        return len(ends) == 2 and all(ends)
    return isinstance(statement, tree.Return | tree.Halt | tree.Handoff)


def _units(statement: Statement, report: Report) -> None:
    """A value has no unit: `5k` would be taken for 5, and `80%` may mean 80 or 0.8."""
    fields = vars(statement)
    values = (*map(fields.get, ("condition", "until", "value")), *fields.get("arguments", ()))
    for node in tree.walk(*filter(None, values)):
        if isinstance(node, Number) and node.unit:
            advice = "Write the plain number that you mean, or text in quotes."
            report.error(node, "value", f"A number takes no unit here, and this has `{node.unit}`. {advice}")


def _placement(statement: Statement, within: str | None, report: Report) -> None:
    match statement:
        case tree.Return() if within:
            advice = "Use `set`, and return after the block."
            report.error(statement, "misplaced", f"`return` cannot stand inside `{within}`. {advice}")
        case tree.Guardrail(kind=kind) if kind.text.upper() != "PII":
            report.error(kind, "unknown-guardrail", f"There is no guardrail `{kind.text}`. The only one is `PII`.")
        case tree.Loop(max=None, caps=()) if statement.on_exhausted is not None:
            report.error(statement, "misplaced", "`on_exhausted` needs a limit. Add `max N` or a `budget` to the loop.")
        case tree.Loop(max=None, caps=()):
            report.warn(statement, "unbounded-loop", "Nothing limits this loop. Add `max N` after its condition.")
        case tree.Run(model=Text() as model):
            report.error(model, "unsupported", "ripstop does not support `model` on a task. Remove it.")
        case tree.ForEach(max=None) if statement.on_too_many is not None:
            report.warn(statement, "unreachable", "`on_too_many` never runs without a limit. Add `max N`.")


def _whole_writes(block: Block) -> Iterable[Name]:
    """A write to `out[key]` leaves the other keys alone, so it is not one of these."""
    for statement in statements(block):
        destination = vars(statement).get("destination")
        if destination is None or destination.key is None:
            yield from writes(statement)


def _races(parallel: tree.Parallel, report: Report) -> None:
    first: dict[str, Name] = {}
    for branch in parallel.body:
        for text, name in {name.text: name for name in _whole_writes((branch,))}.items():
            if (other := first.setdefault(text, name)) is not name:
                message = f"The branch on line {other.line} sets `{text}` too, so one result is lost."
                report.warn(name, "race", f"{message} Give each branch its own variable.")


def _races_between_items(each: tree.ForEach, report: Report) -> None:
    if each.parallel:
        for text, name in {name.text: name for name in _whole_writes(each.body)}.items():
            message = f"All items set `{text}` at the same time, so only one result is kept."
            report.warn(name, "race", f"{message} Write `-> {text}[_index]` to keep them all.")
