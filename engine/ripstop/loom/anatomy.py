"""What a statement holds, reads and writes, for the tools that look at a script without running it."""

from collections.abc import Iterator

from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.tree import Block, Statement
from ripstop.loom.syntax.values import Argument, Items, Map, Name, Node, Options, Text

_BLOCKS = ("body", "otherwise", "on_failure", "on_declined", "on_exhausted", "on_too_many", "on_violation")
_READ = ("payload", "question", "text", "reason", "duration", "source", "value", "label", "model")
_LITERALS = ("true", "false")


def blocks(statement: Statement) -> dict[str, Block]:
    """The blocks that are written directly in a statement, by the name of the field."""
    fields = vars(statement)
    return {name: fields[name] for name in _BLOCKS if fields.get(name) is not None}


def statements(block: Block) -> Iterator[Statement]:
    """The statements of a block and of all the blocks in it, in written order."""
    pending = list(reversed(block))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks(statement).values()):
            pending.extend(reversed(inner))


def all_statements(script: Script) -> Iterator[Statement]:
    for workflow in script.workflows.values():
        yield from statements(workflow.body)


def paths(value: Node | None) -> Iterator[Name]:
    """The variables and paths that a value names, bare or in braces."""
    if isinstance(value, Text):
        yield from value.placeholders()
    elif isinstance(value, Name) and value.text not in _LITERALS:
        yield value
    elif isinstance(value, Argument):
        yield from paths(value.value)
    elif isinstance(value, Items | Map):
        for part in value.items if isinstance(value, Items) else value.entries:
            yield from paths(part)


def reads(statement: Statement) -> Iterator[Name]:
    """The paths that the statement itself reads, except those of its condition."""
    fields = vars(statement)
    values = [*(fields.get(name) for name in _READ), *fields.get("arguments", ()), *fields.get("parts", ())]
    if approval := fields.get("approve"):
        values.append(approval.question)
    if (target := fields.get("target")) and target.from_data:
        values.append(target.name)
    if destination := fields.get("destination"):
        values.append(destination.name if destination.from_data else destination.key)
    for value in values:
        yield from paths(value)


def writes(statement: Statement) -> tuple[Name, ...]:
    """The variables that the statement itself sets, except one whose name comes from data."""
    if isinstance(statement, tree.Set):
        return (statement.name,)
    if isinstance(statement, tree.Unsupported):
        return statement.binds
    destination: tree.Destination | None = vars(statement).get("destination")
    return (destination.name,) if destination and not destination.from_data else ()


def names_set_by(statement: Statement) -> list[str]:
    names = [name.text for name in writes(statement)]
    if isinstance(statement, tree.Decide):
        names += [f"{name}_{part}" for name in names for part in ("proposal", "level")]
    return names


def names_set_in(block: Block) -> set[str]:
    return {name for statement in statements(block) for name in names_set_by(statement)}


def agents_of(statement: Statement) -> tuple[Name, ...]:
    """The agents that the statement names."""
    if isinstance(statement, tree.Delegate | tree.Handoff):
        target = statement.target
        return (target.among or ()) if target.from_data else (target.name,)
    return statement.agents if isinstance(statement, tree.Broadcast) else ()


def names_in(options: Options, option: str) -> list[Name]:
    """An option's names, whether it is written as one or as a list, bare or in quotes."""
    value = options.get(option)
    return [
        Name(item.value, file=item.file, line=item.line, column=item.column) if isinstance(item, Text) else item
        for item in (value.items if isinstance(value, Items) else (value,))
        if isinstance(item, Name | Text)
    ]


def spelling(task: str) -> str:
    """A task's name in a form that is the same for `ValidateScript` and `validate_script`."""
    return task.replace("_", "").replace("-", "").lower()


def callees_first(script: Script) -> tuple[list[tree.Workflow], list[tuple[str, tree.Call]]]:
    """The workflows, each after those that it calls; and the calls that close a circle, each with its caller."""

    def calls(name: str) -> Iterator[tree.Call]:
        return (each for each in statements(script.workflows[name].body) if isinstance(each, tree.Call))

    done: dict[str, tree.Workflow] = {}
    circular = []
    for root in script.workflows:
        open_calls = {} if root in done else {root: calls(root)}
        path = list(open_calls)
        while path:
            call = next(open_calls[caller := path[-1]], None)
            if call is None:
                done[path.pop()] = script.workflows[caller]
            elif (callee := call.workflow.text) in done or callee not in script.workflows:
                continue
            elif callee in open_calls:
                circular.append((caller, call))
            else:
                open_calls[callee] = calls(callee)
                path.append(callee)
    return list(done.values()), circular
