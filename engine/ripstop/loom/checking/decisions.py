"""Ladders, decisions and measures: their names, and the parts that they cannot do without."""

from collections import ChainMap
from collections.abc import Collection

from ripstop.autonomy.expressions import OF_A_CASE, OF_A_RATE, OF_HISTORY
from ripstop.loom.anatomy import all_statements
from ripstop.loom.checking.report import Report
from ripstop.loom.checking.structure import warn_of_repeats
from ripstop.loom.script import Script
from ripstop.loom.syntax.tree import Decide, DecisionNode, Ladder, Rung, walk
from ripstop.loom.syntax.values import Expression, Member, Name

_MODES = ("blind", "confirm", "autonomous")
_TYPES = ("number", "text", "flag")
_BUILT_IN = ("history", "case", "true", "false", "abs", *OF_A_CASE, *OF_HISTORY)
_MEMBERS = (*OF_HISTORY, *OF_A_RATE)


def check(script: Script, report: Report) -> None:
    for statement in all_statements(script):
        if isinstance(statement, Decide):
            report.require(statement.decision, "decision", script.decisions)
    # An expression may name what a decision remembers, as in `history.mean(amount)`.
    remembered = [kept.name.text for decision in script.decisions.values() for kept in decision.remember]
    remembered += [decision.group_by.text for decision in script.decisions.values() if decision.group_by]
    known = dict.fromkeys((*script.measures, *remembered, *_BUILT_IN))
    for measure in script.measures.values():
        _expression(
            measure.expression, ChainMap(dict.fromkeys(name.text for name in measure.parameters), known), report
        )
    for ladder in script.ladders.values():
        _ladder(ladder, ChainMap(dict.fromkeys(name.text for name in ladder.parameters), known), report)
    refused = {(problem.file, problem.line) for problem in script.problems if problem.code == "unsupported"}
    for decision in script.decisions.values():
        # A decision with `trust` has been refused already, and needs no ladder.
        _decision(decision, script, report, whole=script.complete and not refused)
        for binding in decision.bindings:
            _expression(binding.expression, known, report)


def _ladder(ladder: Ladder, known: Collection[str], report: Report) -> None:
    if not ladder.rungs:
        report.error(ladder.name, "incomplete", "A ladder needs a rung, such as `rung watch { mode: blind }`.")
    names = dict.fromkeys(rung.name.text for rung in ladder.rungs)
    below: set[str] = set()
    for rung in ladder.rungs:
        if rung.name.text in below:
            report.error(rung.name, "duplicate", f"This ladder has two rungs `{rung.name.text}`. Rename one.")
        _rung(rung, bool(below), report)
        for rule in rung.rules:
            if rule.to and report.require(rule.to, "rung", names) and rule.to.text not in below:
                report.error(rule.to, "misplaced", "`slip` goes down. Name a rung that is written above this one.")
            for condition in rule.conditions:
                _expression(condition, known, report)
        below.add(rung.name.text)


def _rung(rung: Rung, is_climbed_to: bool, report: Report) -> None:
    if rung.mode:
        report.require(rung.mode, "mode", _MODES)
    if rung.sample and not 0 <= rung.sample.value <= 100:
        report.error(rung.sample, "value", "`sample` takes a share from 0% to 100%.")
    climbs = [rule for rule in rung.rules if rule.kind == "climb"]
    if climbs and not is_climbed_to:
        message = "`climb when` is the condition to enter its rung, and cases start on this one."
        report.warn(climbs[0], "unreachable", f"{message} Move it to the next rung.")
    elif is_climbed_to and not climbs:
        report.warn(rung.name, "incomplete", f"Nothing says when to enter `{rung.name.text}`. Add `climb when ...`.")


def _expression(expression: Expression, known: Collection[str], report: Report) -> None:
    nodes = list(walk(expression))
    members = {id(node.name) for node in nodes if isinstance(node, Member)}
    for node in nodes:
        if isinstance(node, Member) and _root(node) == "history":
            report.require(node.name, "history member", _MEMBERS, "warning")
        elif isinstance(node, Name) and id(node) not in members:
            report.require(node, "measure", known, "warning")


def _root(expression: Expression) -> str | None:
    while inner := vars(expression).get("owner") or vars(expression).get("function"):
        expression = inner
    return expression.text if isinstance(expression, Name) else None


def _decision(decision: DecisionNode, script: Script, report: Report, *, whole: bool) -> None:
    needed = {
        "proposed by: AGENT": decision.proposed_by,
        "choices: a, b": decision.choices or decision.proposes,
        "ladder: NAME": decision.ladder,
    }
    for clause in (clause for clause, written in needed.items() if whole and not written):
        report.error(decision.name, "incomplete", f"The decision `{decision.name.text}` needs `{clause}`.")
    if decision.proposed_by:
        report.require(decision.proposed_by, "agent", script.agents)
    warn_of_repeats(decision.choices, "choice", report)
    choices = dict.fromkeys(choice.text for choice in decision.choices)
    for mistake in decision.mistakes:
        report.require(mistake.proposed, "choice", choices)
        report.require(mistake.decided, "choice", choices)
    for kept in decision.remember:
        if kept.type:
            report.require(kept.type, "type", _TYPES)
    if decision.ladder and report.require(decision.ladder, "ladder", script.ladders):
        _use_of_ladder(decision, script.ladders[decision.ladder.text], report)


def _use_of_ladder(decision: DecisionNode, ladder: Ladder, report: Report) -> None:
    if decision.ceiling:
        report.require(decision.ceiling, "rung", dict.fromkeys(rung.name.text for rung in ladder.rungs))
    parameters = dict.fromkeys(name.text for name in ladder.parameters)
    given = {each.name.text for each in decision.bindings if report.require(each.name, "argument", parameters)}
    if lacking := next((name for name in parameters if name not in given), None):
        message = f"The ladder `{ladder.name.text}` takes `{lacking}`. Write `{ladder.name.text}({lacking}: ...)`."
        report.error(decision.ladder or decision, "missing-argument", message)
    if decision.on_change == "keep the trust" and (rung := autonomous_rung(decision, ladder)):
        message = f"`keep the trust` would let a changed agent decide alone on `{rung.name.text}`."
        report.error(decision.name, "misplaced", f"{message} Write `test it on past cases`, or lower the `ceiling`.")


def autonomous_rung(decision: DecisionNode, ladder: Ladder) -> Rung | None:
    """The lowest rung within the ceiling on which the agent decides alone."""
    for rung in ladder.rungs:
        if rung.mode and rung.mode.text == "autonomous":
            return rung
        if decision.ceiling and decision.ceiling.text == rung.name.text:
            break
    return None
