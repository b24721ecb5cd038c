"""Parts of a script in a few plain words, for diagrams and explanations."""

from collections.abc import Iterable

from ripstop.base.durations import describe
from ripstop.base.escaping import visible
from ripstop.loom.checking.secrets import without_keys
from ripstop.loom.declarations.approvals import ScriptRule
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import Argument, Condition, Items, Map, Name, Number, Text, Value
from ripstop.redaction import redact

_LONGEST_QUOTE = 70
_COMPARISONS = {"==": "is", "!=": "is not", "<": "is below", "<=": "is at most", ">": "is above", ">=": "is at least"}


def counted(number: float, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def joined(words: Iterable[str], last: str = "and") -> str:
    *most, final = list(words) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final


def shown(value: Value) -> str:
    """The value on one line, cut short if it is long."""
    match value:
        case Name():
            return without_keys(value.text)
        case Number():
            return f"{value.digits}{value.unit}"
        case Items():
            return f"a list of {counted(len(value.items), 'item')}"
        case Map():
            return f"a map of {joined(visible(entry.name.text) for entry in value.entries) or 'nothing'}"
    return _quoted(value)


def _quoted(text: Text) -> str:
    line = " ".join(without_keys(redact(text.value)).split())
    return '"' + visible(line if len(line) <= _LONGEST_QUOTE else f"{line[: _LONGEST_QUOTE - 3]}...") + '"'


def condition(test: Condition) -> str:
    if test.value is None:
        return f"{test.path.text} {test.operator or 'is true'}"
    return f"{test.path.text} {_COMPARISONS[test.operator or '==']} {shown(test.value)}"


def rule(it: ScriptRule) -> str:
    who = counted(it.approvers, "approver") + (f" with the role {visible(it.role)}" if it.role else "")
    calls = f"A call of {it.name} where {condition(it.when)}" if it.when else f"Every call of {it.name}"
    sentences = [f"{calls} needs {who}" + "".join(f", or {count} if {condition(test)}" for count, test in it.more)]
    if it.remind:
        sentences.append(f"They are reminded every {describe(it.remind)}")
    if it.escalate_after and it.escalate_to:
        sentences.append(f"After {describe(it.escalate_after)}, the role {visible(it.escalate_to)} may decide too")
    if it.expires:
        sentences.append(f"The request expires after {describe(it.expires)}")
    return ". ".join(sentences) + "."


def target(agent: tree.Target) -> str:
    if not agent.from_data:
        return agent.name.text
    among = f" ({joined((name.text for name in agent.among), 'or')})" if agent.among else ""
    return f"the agent that {agent.name.text} names{among}"


def destination(place: tree.Destination) -> str:
    if place.from_data:
        return f"the variable that {place.name.text} names"
    return f"{place.name.text}[{shown(place.key)}]" if place.key else place.name.text


def caps(limits: Iterable[tree.Cap]) -> str:
    return joined(
        visible(cap.amount.value) if isinstance(cap.amount, Text) else f"{shown(cap.amount)} {cap.kind}"
        for cap in limits
    )


def _with(arguments: tuple[Argument, ...]) -> str:
    """Lists only the names, since a value may be a credential."""
    return f" with {joined(argument.name.text for argument in arguments)}" if arguments else ""


def action(statement: tree.Statement) -> str:
    """What the statement itself does, without its blocks, its limits and its destination."""
    match statement:
        case tree.Delegate():
            return f"Ask {target(statement.target)}: {shown(statement.payload)}"
        case tree.Broadcast():
            return f"Ask {joined(name.text for name in statement.agents)} at once: {shown(statement.payload)}"
        case tree.Handoff():
            return f"Hand over to {target(statement.target)}, and end: {shown(statement.payload)}"
        case tree.Run():
            verb = "Run the task" if statement.keyword == "run" else "Use the tool"
            return f"{verb} {statement.name.text}{_with(statement.arguments)}"
        case tree.Call():
            return f"Call the workflow {statement.workflow.text}{_with(statement.arguments)}"
        case tree.HumanPrompt():
            return f"Ask a person: {shown(statement.question)}"
        case tree.Decide():
            return f"Decide {statement.decision.text}"
        case tree.Parallel():
            return "At the same time"
        case tree.Alt():
            return f"If {condition(statement.condition)}"
        case tree.Loop():
            return f"Repeat until {condition(statement.until)}"
        case tree.ForEach():
            return f"For each {statement.item.text} in {statement.source.text}{', all at once' * statement.parallel}"
        case tree.Guardrail():
            return "Watch for personal data"
        case tree.Observe():
            return f"Record {shown(statement.label)}"
        case tree.Note():
            return f"Note {shown(statement.text)}"
        case tree.Return():
            return f"End with {shown(statement.value)}" if statement.value else "End"
        case tree.Set():
            return f"Set {statement.name.text} to {shown(statement.value)}"
        case tree.Halt():
            return f"Halt the run: {shown(statement.reason)}"
        case tree.Sleep():
            return f"Sleep for {shown(statement.duration)}"
    return f"{statement.construct} (not supported)"


def limits(statement: tree.Statement) -> list[str]:
    found = []
    if isinstance(statement, tree.Run) and statement.approve:
        found.append("once a person approves")
    if isinstance(statement, tree.Attempted):
        found += [f"up to {statement.retry + 1} attempts"] * bool(statement.retry)
        found += [f"timeout {statement.timeout:g}s"] if statement.timeout else []
    if isinstance(statement, tree.Loop | tree.ForEach) and statement.max:
        found.append(f"at most {counted(statement.max, 'round' if isinstance(statement, tree.Loop) else 'item')}")
    if spending := vars(statement).get("caps"):
        found.append(f"within {caps(spending)}")
    return found or ["with no limit"] * isinstance(statement, tree.Loop)
