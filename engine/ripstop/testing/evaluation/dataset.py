"""A folder of golden cases with its `dataset.yaml` and `fixtures.yaml`, and the workflow or agent that each tests."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ripstop.agents.agent import Agent
from ripstop.errors import NotFound, UsageError, suggestion
from ripstop.kernel import codec
from ripstop.kernel.workflows import Registry, Workflow
from ripstop.loom.anatomy import spelling
from ripstop.loom.running.loader import LoadedScript, scripts_in
from ripstop.testing.evaluation import yaml_nodes as nodes
from ripstop.testing.evaluation.fixtures import Fixtures
from ripstop.testing.evaluation.yaml_nodes import Misread

_LISTS = (
    *("expected_output_contains", "expected_output_not_contains", "expected_tools"),
    *("rubric", "expect", "context", "dimensions", "tags"),
)
_COUNTS = ("expected_min_words", "expected_max_words")
_KEYS = ("id", "name", "input", "inputs", "expected_output", *_LISTS, *_COUNTS)
_MOST_PROBLEMS = 20


class BrokenDataset(UsageError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems[:_MOST_PROBLEMS]


@dataclass(frozen=True, eq=False)
class Target:
    """`check_ready` raises UsageError if a model that it is known to need has no key."""

    name: str
    workflow: Workflow[Any]
    check_ready: Callable[[], None]
    is_agent: bool
    is_script: bool = False  # a workflow of a Loom script


@dataclass(frozen=True)
class Case:
    id: str
    name: str
    file: Path
    line: int
    target: Target
    inputs: dict[str, Any]
    expected_output: Any  # None if the case has none
    expected_output_contains: list[str]
    expected_output_not_contains: list[str]
    expected_min_words: int | None
    expected_max_words: int | None
    expected_tools: list[str]
    rubric: list[str]
    expect: list[str]
    context: list[str]
    dimensions: list[str]
    tags: list[str]


@dataclass(frozen=True)
class Dataset:
    cases: list[Case]
    fixtures: Fixtures

    def only(self, ids: Sequence[str], tags: Sequence[str]) -> "Dataset":
        """The cases that have one of `ids` and one of `tags`, where those are given. Letter case is ignored."""
        cases = self.cases
        labels: list[tuple[str, Sequence[str], Callable[[Case], list[str]]]]
        labels = [("id", ids, lambda case: [case.id]), ("tag", tags, lambda case: case.tags)]
        for what, given, of in labels:
            wanted = {each.strip().lower() for each in given}
            known = {each.lower() for case in self.cases for each in of(case)}
            if unknown := wanted - known:
                raise UsageError(f"No case has the {what} {min(unknown)!r}. {suggestion(min(unknown), known)}")
            cases = [case for case in cases if not wanted or wanted & {each.lower() for each in of(case)}]
        if not cases:
            raise UsageError("No case has both that id and that tag. Give one or the other.")
        return replace(self, cases=cases)


def read_dataset(folder: Path, find_target: Callable[[str], Target]) -> Dataset:
    """`find_target` takes a file's name without its ending. Raises BrokenDataset, with a problem for each bad case."""
    reader, fixtures = _Reader(find_target), Fixtures()
    paths = [path for path in folder.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml")]
    for path in sorted(paths, key=lambda path: (path.stem.lower() != "dataset", path.name)):
        with reader.noting(path):
            if (root := nodes.read(path)) is None:
                continue
            match path.stem.lower():
                case "dataset":
                    reader.declare(root)
                case "fixtures":
                    fixtures.add(root)
                case _:
                    reader.add_cases(path, root)
    if reader.problems:
        raise BrokenDataset(reader.problems)
    if not reader.cases:
        example = "[{id: first, input: Hello, expected_output_contains: hello}]"
        raise UsageError(f"There are no cases in {folder}. Give --dataset, or put workflow.yaml there: {example}")
    return Dataset(list(reader.cases.values()), fixtures)


class _Reader:
    def __init__(self, find_target: Callable[[str], Target]) -> None:
        self._find_target = find_target
        self._dimensions: list[str] | None = None
        self.cases: dict[str, Case] = {}
        self.problems: list[str] = []

    @contextmanager
    def noting(self, path: Path, case: str | None = None) -> Iterator[None]:
        try:
            yield
        except Misread as problem:
            self.problems.append(f"{path}:{problem.line}: {f'case {case:.80}: ' if case else ''}{problem}")
        except OSError as error:
            self.problems.append(f"{path}: {error.strerror}.")
        except (NotFound, UsageError) as error:
            self.problems.append(f"{path}: {error}")

    def declare(self, root: Node) -> None:
        declared = nodes.entries(root, "The file", ("name", "description", "version", "dimensions")).get("dimensions")
        if isinstance(declared, MappingNode):
            self._dimensions = list(nodes.entries(declared, "dimensions"))
        elif declared is not None:
            self._dimensions = [_dimension(each) for each in nodes.items(declared)]

    def add_cases(self, path: Path, root: Node) -> None:
        target = self._find_target(path.stem)
        if not isinstance(root, SequenceNode):
            raise Misread(root, "The file must be a list of cases. Begin each with `- id: NAME`.")
        for number, node in enumerate(root.value, 1):
            id = _id_of(node) or f"{path.stem}-{number}"
            with self.noting(path, id):
                case = self._case(id, path, node, target)
                if (first := self.cases.setdefault(id.lower(), case)) is not case:
                    raise Misread(node, f"The case at {first.file}:{first.line} has the same id. Change one.")

    def _case(self, id: str, path: Path, node: Node, target: Target) -> Case:
        given = nodes.entries(node, "A case", _KEYS)
        fields: dict[str, Any] = {key: _texts(given[key], key) if key in given else [] for key in _LISTS}
        fields |= {key: _count(given[key], key) if key in given else None for key in _COUNTS}
        least, most = (fields[key] for key in _COUNTS)
        if None not in (least, most) and least > most:
            raise Misread(given[_COUNTS[0]], "expected_min_words is above expected_max_words, so nothing can pass.")
        for name in fields["dimensions"]:
            if self._dimensions is not None and name not in self._dimensions:
                hint = suggestion(name, self._dimensions)
                raise Misread(given["dimensions"], f"dataset.yaml declares no dimension {name!r:.80}. {hint}")
        expected: Any = given.get("expected_output")
        if expected is not None:
            is_text = isinstance(expected, ScalarNode)
            expected = nodes.text(expected, "expected_output") if is_text else nodes.value(expected)
        return Case(
            id=nodes.text(given["id"], "id").strip() or id if "id" in given else id,
            name=nodes.text(given["name"], "name") if "name" in given else "",
            file=path,
            line=nodes.line_of(node),
            target=target,
            inputs=_inputs(node, given, target),
            expected_output=expected,
            **fields,
        )


def _inputs(case: Node, given: dict[str, Node], target: Target) -> dict[str, Any]:
    signature, schema = target.workflow.signature, target.workflow.signature.schema()
    written = nodes.entries(given["inputs"], "inputs") if "inputs" in given else {}
    if "input" in given:
        if (first := next(iter(schema["properties"]), None)) is None:
            raise Misread(given["input"], f"{target.name} takes no input. Remove it.")
        if first in written:
            raise Misread(given["input"], f"`input` is {first}, which is under `inputs` too. Keep one.")
        written = {first: given["input"]} | written
    inputs = {}
    for name, node in written.items():
        wanted = schema["properties"].get(name, {"type": "string"})
        if target.is_agent and wanted.get("type") == "string":
            nodes.text(node, "The input")
        inputs[name] = nodes.value(node, wanted, schema)
    try:
        codec.dumps(inputs)
        signature.admit(inputs)
    except UsageError as error:
        raise Misread(given.get("inputs") or given.get("input") or case, str(error)) from None
    return inputs


def _id_of(case: Node) -> str | None:
    """A case's id, read before the rest so that any problem in the case can name it."""
    for key, value in case.value if isinstance(case, MappingNode) else ():
        if isinstance(value, ScalarNode) and isinstance(key, ScalarNode) and key.value.lower() == "id":
            return str(value.value).strip()
    return None


def _texts(node: Node, key: str) -> list[str]:
    texts = [nodes.text(each, key) for each in nodes.items(node)]
    if not all(map(str.strip, texts)) or (not texts and isinstance(node, ScalarNode)):
        raise Misread(node, f"{key} is empty, so it would check nothing. Text that begins with `#` needs quotes.")
    return texts


def _count(node: Node, key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", typed := nodes.text(node, key).strip()):
        raise Misread(node, f"{key} is {typed!r:.80}. Write a whole number, in digits alone.")
    return int(typed)


def _dimension(node: Node) -> str:
    if isinstance(node, MappingNode):
        fields = nodes.entries(node, "A dimension")
        if (named := fields.get("id") or fields.get("name")) is None and len(fields) == 1:
            return next(iter(fields))
        node = named or node
    return nodes.text(node, "A dimension")


def find_target(registry: Registry, main: Callable[[], Workflow[Any]], file: str) -> Target:
    """`workflow` is the one that `main` gives. Letter case, `_` and `-` count only where they tell two names apart."""
    scripts = scripts_in(registry)
    every = [_of_workflow(registry.workflow(name), scripts) for name in registry.workflows]
    for script in scripts:
        for name in script.script.agents:
            every.append(Target(name, script.asking(name), partial(script.check_agent_ready, name), is_agent=True))
    exact = [each for each in every if each.name == file]
    found = exact or [each for each in every if spelling(each.name) == spelling(file)]
    if len(found) > 1:
        raise UsageError(f"Several workflows or agents are called {file}. Rename one, or evaluate their sources apart.")
    if found:
        return found[0]
    if file.lower() == "workflow":
        return _of_workflow(main(), scripts)
    known = ["workflow", "dataset", "fixtures", *(each.name for each in every)]
    raise NotFound(f"The file's name is that of no workflow or agent in the sources. {suggestion(file, known)}")


def _of_workflow(workflow: Workflow[Any], scripts: list[LoadedScript]) -> Target:
    for script in scripts:
        if workflow in script.workflows.values():
            check = partial(script.check_ready, workflow.name, {})
            return Target(workflow.name, workflow, check, is_agent=False, is_script=True)
    if isinstance(workflow, Agent):
        return Target(workflow.name, workflow, workflow.check_ready, is_agent=True)
    return Target(workflow.name, workflow, lambda: None, is_agent=False)
