"""Ladders as people write them, and the rules that they become."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypedDict, Unpack, get_args

from ripstop.autonomy.expressions import OF_A_CASE, Measure, Resolver, Tree, parse, written
from ripstop.autonomy.records import Condition, Mode, OnChange, Rules, RungRules
from ripstop.base.durations import Duration, seconds
from ripstop.errors import UsageError, suggestion
from ripstop.kernel.names import check_label, check_name

Conditions = str | Sequence[str | Tree]

_CONFIRM_SAMPLE = 0.1  # a rung on which nothing is asked blind could never be climbed from
_TYPES = {float: "number", int: "number", str: "text", bool: "flag", None: None}


@dataclass(frozen=True)
class Rung:
    """All of `climb` must hold to enter it. Any of `slip` leaves it: for the rung below, or the one named by a key.

    `sample` is the share of cases that are asked blind. Any of `escalate` sends a case to a person.
    """

    name: str
    mode: Mode
    _: KW_ONLY
    climb: Conditions = ()
    slip: Conditions | Mapping[str, Conditions] = ()
    escalate: Conditions = ()
    sample: float | None = None


@dataclass(frozen=True)
class Ladder:
    """Rungs from the lowest up. A climb waits for the role `approver`, or for anybody, unless it is `automatic`.

    `measures` names expressions about one case.
    """

    rungs: Sequence[Rung]
    _: KW_ONLY
    approver: str | None = None
    automatic: bool = False
    measures: Mapping[str, str | Measure] = field(default_factory=dict)


class DecisionOptions(TypedDict, total=False):
    """Options of a decision's definition."""

    group_by: str | None
    remember: Mapping[str, Any] | Sequence[str]
    dangerous: Sequence[tuple[str, str]]
    ask: str | None
    task: str | None
    ceiling: str | None
    on_change: OnChange
    keep_records: Duration | None


def rules_of(name: str, choices: Sequence[str], ladder: Ladder, **options: Unpack[DecisionOptions]) -> Rules:
    """Raises UsageError."""
    for option in options.keys() - DecisionOptions.__annotations__:
        raise UsageError(f"{name} has no option {option!r}. {suggestion(option, DecisionOptions.__annotations__)}")
    if isinstance(choices, str) or not choices:
        raise UsageError(f'choices= of {name} is {choices!r:.80}. Write a list, such as ["approve", "reject"].')
    if not isinstance(ladder, Ladder) or not ladder.rungs or not all(isinstance(each, Rung) for each in ladder.rungs):
        raise UsageError(f'ladder= of {name} is {ladder!r:.80}. Write Ladder([Rung("watch", "blind"), ...]).')
    if ladder.automatic and ladder.approver:
        raise UsageError(f"The ladder of {name} is automatic and has an approver. Keep one.")
    choices = list(dict.fromkeys(check_label(choice, f"A choice of {name}") for choice in choices))
    dangerous = list(options.get("dangerous", ()))
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 and set(pair) <= set(choices) for pair in dangerous):
        raise UsageError(f"dangerous= of {name} lists pairs of its choices: [(proposed, decided by a person)].")
    remember = _remembered(name, options.get("remember", ()), options.get("group_by"))
    rungs = _rungs(ladder, remember)
    names = [rung["name"] for rung in rungs]
    rungs = rungs[: names.index(_one_of(options.get("ceiling") or names[-1], names, f"ceiling= of {name}")) + 1]
    on_change = _one_of(options.get("on_change", "start over"), get_args(OnChange), f"on_change= of {name}")
    if on_change == "keep the trust" and any(rung["mode"] == "autonomous" for rung in rungs):
        raise UsageError(f'"keep the trust" would let a changed agent decide {name} alone. Lower the ceiling.')
    ask, keep = options.get("ask"), options.get("keep_records")
    return Rules(
        name=check_name(name, "A decision's name"),
        choices=choices,
        dangerous=[list(pair) for pair in dangerous],
        remember=remember,
        group_by=options.get("group_by"),
        task=options.get("task"),
        ask=ask and check_label(ask, f"ask= of {name}"),
        rungs=rungs,
        automatic=ladder.automatic,
        approver=ladder.approver and check_label(ladder.approver, "approver="),
        on_change=on_change,
        keep=None if keep is None else seconds(keep, f"keep_records= of {name}"),
    )


def _one_of(value: Any, allowed: Collection[str], what: str) -> Any:
    if value not in allowed:
        raise UsageError(f"{what} is {value!r:.80}. {suggestion(str(value), allowed)}")
    return value


def _remembered(name: str, given: Any, group_by: str | None) -> dict[str, str | None]:
    kinds = given if isinstance(given, Mapping) else dict.fromkeys([given] if isinstance(given, str) else given)
    remember = {each: _TYPES.get(kind, kind) for each, kind in kinds.items()}
    if not set(remember.values()) <= set(_TYPES.values()):
        raise UsageError(f"remember= of {name} maps names to float, str, bool or None.")
    if taken := remember.keys() & set(OF_A_CASE):
        raise UsageError(f"{name} cannot remember {min(taken)}, which conditions use for another thing. Rename it.")
    return ({group_by: None} if group_by else {}) | remember


def _rungs(ladder: Ladder, remembered: Collection[str]) -> list[RungRules]:
    measures = {name: ((), parse(each)) if isinstance(each, str) else each for name, each in ladder.measures.items()}
    resolver, rungs = Resolver(measures, remembered), list[RungRules]()

    def conditions(given: Conditions, joined_by: str, has_case: bool = False) -> list[Condition]:
        trees = [each if isinstance(each, list) else parse(each) for each in ([given] if type(given) is str else given)]
        parts = [part for tree in trees for part in _split(tree, joined_by)]
        return [Condition(tree=resolver.condition(part, has_case=has_case), text=written(part)) for part in parts]

    for rung in ladder.rungs:
        below, mode = [each["name"] for each in rungs], _one_of(rung.mode, get_args(Mode), f"The mode of {rung.name}")
        if check_name(rung.name, "A rung's name") in below:
            raise UsageError(f"A ladder has two rungs called {rung.name}. Rename one.")
        sample = rung.sample if rung.sample is not None else _CONFIRM_SAMPLE if mode == "confirm" else 0.0
        if not isinstance(sample, int | float) or not 0 <= sample <= 1:
            raise UsageError(f"sample= of {rung.name} is {sample!r:.80}. Write a share from 0 to 1, such as 0.05.")
        targets = rung.slip if isinstance(rung.slip, Mapping) else {below[-1] if below else "": rung.slip}
        slip = [(to, each) for to, given in targets.items() for each in conditions(given, "or")]
        if any(to not in below for to, _ in slip):
            raise UsageError(f"{rung.name} can slip only to a rung that comes before it.")
        climb, escalate = conditions(rung.climb, "and"), conditions(rung.escalate, "or", has_case=True)
        rungs.append(RungRules(name=rung.name, mode=mode, sample=sample, climb=climb, slip=slip, escalate=escalate))
    return rungs


def _split(tree: Tree, sign: str) -> Iterator[Tree]:
    pending = [tree]
    while pending:
        if (part := pending.pop())[0] == sign:
            pending += reversed(part[1:])
        else:
            yield part
