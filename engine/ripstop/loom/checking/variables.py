"""Follows each workflow from its first statement, to find variables that are read before they are set."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from ripstop.loom.anatomy import (
    all_statements,
    blocks,
    callees_first,
    names_set_by,
    names_set_in,
    paths,
    reads,
    statements,
)
from ripstop.loom.checking import conditions, shapes
from ripstop.loom.checking.conditions import EQUALITIES
from ripstop.loom.checking.report import Report
from ripstop.loom.checking.shapes import ANY, Results, Shapes
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.tree import Block, Statement
from ripstop.loom.syntax.values import Condition, Name, Text

_ALWAYS = ("_approved_by", "_budget", "_run")
_ONLY = {
    "_error": "inside `on_failure`",
    "_error_category": "inside `on_failure`",
    "_error_unsure": "inside `on_failure`",
    "_index": "inside `for each`",
    "_loopRound": "once a loop has begun",
    "_loopRounds": "once a loop has been cut off",
    "_loopExhaustedBy": "once a loop has been cut off",
}
_MOST_INHERITED = 100  # each is looked up at every call; a workflow's further ones are taken on trust


@dataclass(frozen=True)
class _Variable:
    """`doubt` says why it may be unset."""

    shapes: Shapes = ANY
    doubt: str = ""


@dataclass(frozen=True)
class _Missing:
    """A read of a variable that its own workflow has not set. A caller still may have."""

    path: Name
    advice: str


Changes = dict[str, _Variable]


def check(script: Script, report: Report) -> None:
    results = Results(script)
    called = {each.workflow.text for each in all_statements(script) if isinstance(each, tree.Call)}
    ordered, circular = callees_first(script)
    called -= {call.workflow.text for _, call in circular}
    inherited: dict[str, dict[str, _Missing]] = {}
    for workflow in ordered:
        missing = _Flow(script, workflow, results, inherited, report).missing
        if workflow.name.text in called:
            inherited[workflow.name.text] = {each.path.parts[0]: each for each in missing[_MOST_INHERITED::-1]}
            continue
        for each in missing:
            report.warn(each.path, "unset-variable", f"`{each.path.parts[0]}` is not set here. {each.advice}")


class _Flow:
    """Each block writes to its own layer of a ChainMap, so checking a branch costs only as much as it changes."""

    def __init__(
        self,
        script: Script,
        workflow: tree.Workflow,
        results: Results,
        inherited: dict[str, dict[str, _Missing]],
        report: Report,
    ) -> None:
        self.missing: list[_Missing] = []
        self._script, self._results, self._inherited, self._report = script, results, inherited, report
        given = (*_ALWAYS, *(name.text for name in workflow.parameters))
        self._set = ChainMap(dict.fromkeys(given, _Variable()))
        self._lines = dict.fromkeys(given, workflow.line)
        for statement in statements(workflow.body):
            for name in names_set_by(statement):
                self._lines.setdefault(name, statement.line)
        self._any_name = False  # whether data has named a variable, after which any may be set
        self._block(workflow.body)

    def _block(self, block: Block) -> bool:
        """Whether the workflow can go on after the block."""
        return all(self._statement(statement) for statement in block)

    def _apart(self, way: Callable[[], bool | None], local: Changes | None = None) -> Changes | None:
        """What one way through a statement would change, or None if it ends the workflow."""
        self._set = self._set.new_child(dict(local or {}))
        goes_on = way() is not False
        changes, self._set = dict(self._set.maps[0]), self._set.parents
        return {name: value for name, value in changes.items() if name not in (local or ())} if goes_on else None

    def _branch(self, block: Block | None, local: Changes | None = None) -> Changes | None:
        return self._apart(partial(self._block, block or ()), local)

    def _join(self, ways: Iterable[Changes | None], doubt: str) -> bool:
        """Goes on after one of the ways, unless they all end the workflow."""
        open_ways = [way for way in ways if way is not None]
        for name in {name: None for way in open_ways for name in way}:
            values = [way.get(name) or self._set.get(name) for way in open_ways]
            joined, *others = (value for value in values if value)
            for other in others:
                joined = _Variable(shapes.either(joined.shapes, other.shapes), joined.doubt or other.doubt)
            self._set[name] = joined if all(values) else replace(joined, doubt=doubt)
        return bool(open_ways)

    def _read(self, path: Name, *, may_be_unset: bool = False) -> Shapes:
        name = path.parts[0]
        if variable := self._set.get(name):
            if variable.doubt and not may_be_unset:
                message = f"`{name}` may not be set here: {variable.doubt}."
                self._report.warn(path, "maybe-unset", f"{message} Give it a first value with `set {name} = ...`.")
            return shapes.follow(path, variable.shapes, self._report)
        if not self._any_name:
            self.missing.append(_Missing(path, self._advice(name)))
        return ANY

    def _advice(self, name: str) -> str:
        if name in _ONLY:
            return f"It exists only {_ONLY[name]}."
        if name in self._lines:
            return f"Line {self._lines[name]} sets it, but does not run before this."
        return self._report.nearest(name, self._lines) or "Set it first, or make it a parameter of the workflow."

    def _statement(self, statement: Statement) -> bool:
        if isinstance(statement, tree.ForEach):
            return self._for_each(statement)
        for path in reads(statement):
            self._read(path)
        line = statement.line
        match statement:
            case tree.Return() | tree.Halt() | tree.Handoff():
                return False
            case tree.Alt():
                return self._alt(statement)
            case tree.Loop():
                return self._loop(statement)
            case tree.Parallel():
                branches = [self._branch((branch,)) for branch in statement.body]
                for changes in branches:
                    self._set.update(changes or {})
                return None not in branches
            case tree.Guardrail():
                ways = [self._branch(statement.body), self._branch(statement.on_violation)]
                handled = statement.on_violation is not None
                return self._join(ways if handled else ways[:1], f"the guardrail on line {line} may stop first")
            case tree.Call():
                self._call(statement)
            case tree.Decide():
                self._decide(statement)
        error = dict.fromkeys(("_error", "_error_category", "_error_unsure"), _Variable())
        ways = [self._branch(handler, error) for handler in blocks(statement).values()]
        return self._join([self._bound(statement), *ways], f"the step on line {line} may fail or be declined")

    def _bound(self, statement: Statement) -> Changes:
        if (destination := vars(statement).get("destination")) and destination.from_data:
            self._any_name = True
        own = self._results.of(statement)
        return {name: _Variable(ANY if index else own) for index, name in enumerate(names_set_by(statement))}

    def _condition(self, condition: Condition, awaited: Collection[str] = ()) -> None:
        """`awaited` are the variables that the loop of this condition sets."""
        path, word, is_order = condition.path, condition.word, condition.operator not in EQUALITIES
        # An `alt` may ask whether a variable is set, but takes no other decision on one that is not.
        asks_if_set = condition.value is not None and not conditions.literal(condition.value)
        is_ok = condition.operator is not None and condition.value is None
        variable = word if self._compares_variables(condition) else None
        is_with_text = not is_order and not variable and (word is not None or isinstance(condition.value, Text))
        may_be_unset = path.parts[0] in awaited or is_ok or asks_if_set or (is_with_text and "." not in path.text)
        found = ANY if path.text in ("true", "false") else self._read(path, may_be_unset=may_be_unset)
        if variable:
            self._read(variable, may_be_unset=variable.parts[0] in awaited)
        conditions.check(condition, found, self._report, has_variable=variable is not None)
        if isinstance(condition.value, Text) and not is_order:
            for name in condition.value.placeholders():
                if self._is_known(name) and name.text != path.text:
                    message = f"Braces in a condition are not filled in. Write `{name.text}`, with no quotes."
                    self._report.error(name, "condition", message)

    def _compares_variables(self, condition: Condition) -> bool:
        word = condition.word
        return word is not None and (condition.operator not in EQUALITIES or "." in word.text or self._is_known(word))

    def _is_known(self, path: Name) -> bool:
        return path.parts[0] in self._lines or path.parts[0] in self._set

    def _alt(self, alt: tree.Alt) -> bool:
        self._condition(alt.condition)
        name, if_unset = alt.condition.path.parts[0], alt.condition.holds_if_unset

        def way(block: Block | None, holds: bool) -> bool:
            if holds != if_unset and (variable := self._set.get(name)) and variable.doubt:
                self._set[name] = replace(variable, doubt="")
            return self._block(block or ())

        ways = [self._apart(partial(way, alt.body, True)), self._apart(partial(way, alt.otherwise, False))]
        return self._join(ways, f"only one way through the `alt` on line {alt.line} sets it")

    def _earlier_rounds(self, loop: tree.Loop | tree.ForEach) -> None:
        doubt = f"the loop on line {loop.line} sets it, but may not have got that far"
        for statement in statements(loop.body):
            self._join([self._bound(statement), {}], doubt)

    def _loop(self, loop: tree.Loop) -> bool:
        name = loop.until.path.parts[0]
        starts_unset = name not in self._set and name not in _ONLY
        if (
            starts_unset
            and name in self._lines
            and not self._compares_variables(loop.until)
            and loop.until.holds_if_unset
        ):
            message = f"This loop never runs: `{name}` is still unset, so the condition holds at once."
            self._report.warn(loop.until, "unreachable", f"{message} Set it first, or test with `==`.")
        tested = {name, loop.until.word.parts[0] if loop.until.word else name}
        changes = name.startswith("_") or any(tested & {*names_set_by(each)} for each in statements(loop.body))
        self._set["_loopRound"] = _Variable()
        self._earlier_rounds(loop)
        if not (changes or self._any_name or starts_unset or loop.max or loop.caps):
            message = f"Nothing in this loop sets `{name}`, so once begun it never ends."
            self._report.warn(loop.until, "constant-condition", f"{message} Set it in the loop.")
        self._condition(loop.until, names_set_in(loop.body))
        body = self._branch(loop.body)
        # A loop is assumed to run, unless its condition tests a variable that was set before it.
        self._join([body] if starts_unset else [body, {}], "")
        return self._exhausted(loop, loop.on_exhausted)

    def _exhausted(self, loop: tree.Loop | tree.ForEach, *handlers: Block | None) -> bool:
        self._set.update(dict.fromkeys(("_loopRounds", "_loopExhaustedBy"), _Variable()))
        ways = [self._branch(handler, {"_error": _Variable()}) for handler in handlers]
        return self._join([{}, *ways], f"only a handler of the loop on line {loop.line} sets it")

    def _for_each(self, each: tree.ForEach) -> bool:
        conditions.require(each.source, source := self._read(each.source), "a list", self._report)
        item = _Variable(shapes.items_of(source))
        if not each.parallel:
            self._earlier_rounds(each)
        # A list is assumed to have items. Warning of every variable that its loop sets would bury the real mistakes.
        self._set.update(self._branch(each.body, {each.item.text: item, "_index": _Variable()}) or {})
        return self._exhausted(each, each.on_exhausted, each.on_too_many)

    def _call(self, call: tree.Call) -> None:
        if (callee := self._script.workflows.get(call.workflow.text)) is None:
            return
        if call.destination and not _has_result(self._script, callee.name.text):
            message = f"`{callee.name.text}` returns nothing, so this binds empty text or the caller's `result`."
            self._report.warn(call.destination, "no-result", f"{message} End it with `return`.")
        parameters = dict.fromkeys(name.text for name in callee.parameters)
        needs = self._inherited.get(call.workflow.text, {})
        given = {argument.name.text for argument in call.arguments}
        for argument in call.arguments:
            if argument.name.text not in needs:
                self._report.require(argument.name, "argument", parameters, "warning")
        if self._any_name:
            return
        if lacking := next((name for name in parameters if name not in given and name not in self._set), None):
            message = f"`{callee.name.text}` takes `{lacking}`, which this call does not give."
            self._report.warn(call.workflow, "missing-argument", f"{message} Add `{lacking} = ...`.")
        self.missing += [need for name, need in needs.items() if name not in given and name not in self._set]

    def _decide(self, decide: tree.Decide) -> None:
        if decision := self._script.decisions.get(decide.decision.text):
            for path in (*paths(decision.group_by), *paths(decision.task), *(kept.name for kept in decision.remember)):
                self._read(path)


@lru_cache(maxsize=256)
def _has_result(script: Script, name: str) -> bool:
    return any(
        (isinstance(each, tree.Return) and each.value is not None) or "result" in names_set_by(each)
        for each in statements(script.workflows[name].body)
    )
