"""The statements and declarations of a script. Their parts are in `values`. A handler that is not written is None."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY
from operator import attrgetter
from typing import Literal

from ripstop.loom.syntax.values import (
    Argument,
    Condition,
    Expression,
    Name,
    Node,
    Number,
    Option,
    Options,
    Schema,
    Text,
    Value,
)


class Unsupported(Node):
    """A construct that was refused. `name` is the word after its keyword; `binds` are the variables it would set."""

    construct: str
    name: Name | None = None
    binds: tuple[Name, ...] = ()


class Target(Node):
    """`to Writer`; or with `from_data`, `to {task.who} in [A, B]`, where `name` is the path."""

    name: Name
    from_data: bool = False
    among: tuple[Name, ...] | None = None


class Destination(Node):
    """`-> name`, `-> name[key]`; or with `from_data`, `-> {path}`, whose value names the variable."""

    name: Name
    key: Name | Text | None = None
    from_data: bool = False


class Cap(Node):
    """`budget 500 tokens`, `budget 3 calls` or `budget "$0.25"`."""

    kind: Literal["tokens", "calls", "cost"]
    amount: Number | Text


class Approval(Node):
    question: Text | None


class Attempted(Node):
    """A statement that can be tried again. `backoff` and `timeout` are in seconds."""

    _: KW_ONLY
    retry: int = 0
    backoff: float | None = None
    timeout: float | None = None
    on_failure: Block | None = None


class Delegate(Attempted):
    payload: Text | Name
    target: Target
    destination: Destination
    expecting: Schema | None = None
    caps: tuple[Cap, ...] = ()


class Run(Attempted):
    """`run` calls a task, and `use` a tool."""

    keyword: Literal["run", "use"]
    name: Name
    arguments: tuple[Argument, ...]
    destination: Destination | None = None
    model: Text | None = None
    approve: Approval | None = None
    on_declined: Block | None = None


class Broadcast(Node):
    payload: Text | Name
    agents: tuple[Name, ...]
    destination: Destination
    caps: tuple[Cap, ...] = ()


class Handoff(Node):
    payload: Text | Name
    target: Target


class Call(Node):
    workflow: Name
    arguments: tuple[Argument, ...]
    destination: Destination | None = None


class HumanPrompt(Node):
    question: Text | Name
    destination: Destination


class Decide(Node):
    decision: Name
    destination: Destination


class Parallel(Node):
    body: Block


class Alt(Node):
    condition: Condition
    body: Block
    otherwise: Block | None = None


class Loop(Node):
    until: Condition
    body: Block
    max: int | None = None
    caps: tuple[Cap, ...] = ()
    on_exhausted: Block | None = None


class ForEach(Node):
    item: Name
    source: Name
    body: Block
    parallel: bool = False
    max: int | None = None
    caps: tuple[Cap, ...] = ()
    on_exhausted: Block | None = None
    on_too_many: Block | None = None


class Guardrail(Node):
    kind: Name
    body: Block
    on_violation: Block | None = None


class Observe(Node):
    """The value is `parts` end to end. A comma between two of them is here as the text ", "."""

    label: Text
    parts: tuple[Text | Name, ...]


class Note(Node):
    text: Text | Name


class Return(Node):
    value: Value | None


class Set(Node):
    name: Name
    value: Value


class Halt(Node):
    reason: Text | Name


class Sleep(Node):
    """A `Number` here always has `seconds`."""

    duration: Number | Text


Statement = (
    Delegate | Run | Broadcast | Handoff | Call | HumanPrompt | Decide | Parallel | Alt | Loop | ForEach | Guardrail
    | Observe | Note | Return | Set | Halt | Sleep | Unsupported
)  # fmt: skip
Block = tuple[Statement, ...]


class Import(Node):
    path: Text


class Declaration(Node):
    """An agent, tool, mcp, routing, knowledge, provider, persona, schedule or approval.

    Also the blocks `budget`, `audit` and `rate_limits`, whose name is their kind.
    """

    kind: str
    name: Name
    options: Options


class Workflow(Node):
    name: Name
    parameters: tuple[Name, ...]
    body: Block


class Measure(Node):
    name: Name
    parameters: tuple[Name, ...]
    expression: Expression


class Rule(Node):
    """`climb`, `slip` or `escalate`, with the conditions that commas separate."""

    kind: Literal["climb", "slip", "escalate"]
    conditions: tuple[Expression, ...]
    to: Name | None = None


class Rung(Node):
    name: Name
    rules: tuple[Rule, ...] = ()
    mode: Name | None = None
    sample: Number | None = None


class Ladder(Node):
    """`climbing` is "automatic", the name of who approves a climb, or None if the ladder does not say."""

    name: Name
    parameters: tuple[Name, ...]
    rungs: tuple[Rung, ...] = ()
    climbing: Name | Literal["automatic"] | None = None


class Remembered(Node):
    name: Name
    type: Name | None


class Mistake(Node):
    proposed: Name
    decided: Name


class Binding(Node):
    name: Name
    expression: Expression


class DecisionNode(Node):
    name: Name
    proposed_by: Name | None = None
    proposes: Name | None = None
    choices: tuple[Name, ...] = ()
    group_by: Name | None = None
    remember: tuple[Remembered, ...] = ()
    mistakes: tuple[Mistake, ...] = ()
    ask: Name | None = None
    task: Text | None = None
    ladder: Name | None = None
    bindings: tuple[Binding, ...] = ()
    ceiling: Name | None = None
    keep_records: Number | None = None
    on_change: Literal["start over", "keep the trust", "test it on past cases"] | None = None


# An `Option` at the top of a file is `prompts:` or `substitution:`.
TopLevel = Import | Option | Declaration | Workflow | Measure | Ladder | DecisionNode | Unsupported


def contents(node: Node) -> list[Node]:
    """The nodes directly inside one, in no particular order."""
    found: list[Node] = []
    for value in vars(node).values():
        if isinstance(value, Node):
            found.append(value)
        elif type(value) is tuple:
            found += value
    return found


def walk(*roots: Node) -> Iterator[Node]:
    """The roots and all that is inside them, in written order, each node before its children."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending += sorted(contents(node), key=attrgetter("line", "column"))[::-1]
