"""A `decision`, with its ladder and the script's measures, as the rules of `ripstop.autonomy`."""

from collections.abc import Iterator
from functools import lru_cache

from ripstop.autonomy.expressions import Measure, Tree, number
from ripstop.autonomy.ladders import Ladder, Rung, rules_of
from ripstop.autonomy.records import Rules
from ripstop.errors import RipstopError, UsageError
from ripstop.loom.declarations.tables import settings_of
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree, values
from ripstop.loom.syntax.values import Field, Name, Schema, Text

_DAY = 86400


@lru_cache(maxsize=256)
def rules_in(script: Script, name: str) -> Rules:
    """Raises UsageError. The result is shared, so never change it."""
    decision = script.decisions[name]
    if decision.proposes or not decision.ladder:
        raise UsageError("ripstop runs only a decision with `choices` and a `ladder`.")
    ladder = script.ladders[decision.ladder.text]
    measures: dict[str, Measure] = {
        each: ([parameter.text for parameter in node.parameters], _tree(node.expression))
        for each, node in script.measures.items()
    } | {binding.name.text: ((), _tree(binding.expression)) for binding in decision.bindings}
    approver = ladder.climbing.text if isinstance(ladder.climbing, Name) else None
    rungs = [_rung(rung, ladder.rungs[max(place - 1, 0)].name) for place, rung in enumerate(ladder.rungs)]
    return rules_of(
        name,
        [choice.text for choice in decision.choices],
        Ladder(rungs, approver=approver, automatic=ladder.climbing == "automatic", measures=measures),
        group_by=_text(decision.group_by),
        remember={kept.name.text: _text(kept.type) for kept in decision.remember},
        dangerous=[(mistake.proposed.text, mistake.decided.text) for mistake in decision.mistakes],
        ask=_text(decision.ask),
        task=decision.task.value if decision.task else None,
        ceiling=_text(decision.ceiling),
        on_change=decision.on_change or "start over",
        keep_records=decision.keep_records.value * _DAY if decision.keep_records else None,
    )


def proposer(script: Script, name: str) -> tuple[str, Schema]:
    """The decision's agent, and the form of its proposal: its own `output_schema`, if it has one."""
    decision = script.decisions[name]
    agent = _text(decision.proposed_by) or ""
    if own := settings_of(script.agents[agent]).get("output_schema"):
        if "choice" not in (field.name.text for field in own.fields):
            raise UsageError(f"The output_schema of {agent} needs a field `choice` to propose for {name}.")
        return agent, own
    at = {field: vars(decision)[field] for field in ("file", "line", "column")}
    choices = tuple(Text(choice.text, choice.text, **at) for choice in decision.choices)
    kinds = {"choice": Schema("enum", choices, **at), "reasoning": Schema("string", **at)}
    return agent, Schema("object", fields=tuple(Field(Name(each, **at), kinds[each], **at) for each in kinds), **at)


def problems(script: Script) -> Iterator[Problem]:
    """Why decisions cannot run."""
    for name, decision in script.decisions.items():
        try:
            rules_in(script, name)
            proposer(script, name)
        except KeyError:  # the checker tells of undeclared names
            continue
        except RipstopError as error:
            yield Problem.at(decision.name, "value", str(error))


def _rung(rung: tree.Rung, below: Name) -> Rung:
    given: dict[str, list[Tree]] = {"climb": [], "escalate": []}
    slip: dict[str, list[Tree]] = {}
    for rule in rung.rules:
        conditions = slip.setdefault((rule.to or below).text, []) if rule.kind == "slip" else given[rule.kind]
        conditions += map(_tree, rule.conditions)
    mode, sample = _text(rung.mode) or "blind", rung.sample.value / 100 if rung.sample else None
    return Rung(rung.name.text, mode, climb=given["climb"], slip=slip, escalate=given["escalate"], sample=sample)  # type: ignore[arg-type]


def _tree(node: values.Expression) -> Tree:
    match node:
        case Text():
            return ["value", node.value, repr(node.value)]
        case values.Number():
            return number(node.value, node.unit)
        case Name():
            return ["name", node.text]
        case values.Member():
            return ["field", _tree(node.owner), node.name.text]
        case values.Apply():
            return ["call", _tree(node.function), *map(_tree, node.arguments)]
        case values.ExpressionList():
            return ["list", *map(_tree, node.items)]
    return [node.operator, *map(_tree, node.operands)]


def _text(name: Name | None) -> str | None:
    return name.text if name else None
