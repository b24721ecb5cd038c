"""A script's `approval` blocks: what each says, and which tasks and tools it governs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from ripstop.errors import UsageError
from ripstop.kernel import summaries
from ripstop.loom.anatomy import spelling
from ripstop.loom.declarations.sources import class_name
from ripstop.loom.declarations.tables import COUNTS, settings_of
from ripstop.loom.script import Script
from ripstop.loom.syntax.tree import Declaration, Run
from ripstop.loom.syntax.values import Condition, Name, Text


@dataclass(frozen=True)
class ScriptRule:
    """`more` has the conditions under which a call needs that many approvers. Times are in seconds."""

    declaration: Declaration
    when: Condition | None = None
    role: str | None = None
    approvers: int = 1
    more: tuple[tuple[int, Condition], ...] = ()
    summary: str | None = None
    remind: float | None = None
    escalate_after: float | None = None
    escalate_to: str | None = None
    expires: float | None = None

    @property
    def name(self) -> str:
        return self.declaration.name.text

    @property
    def conditions(self) -> list[Condition]:
        return [*filter(None, [self.when]), *(condition for _, condition in self.more)]

    def arguments(self) -> list[Name]:
        """Each argument of the call that it names. A bare word after `==` may be text, so it is not one of them."""
        paths = [condition.path for condition in self.conditions]
        paths += [each.word for each in self.conditions if each.word and each.operator not in ("==", "!=")]
        if isinstance(summary := self.declaration.options.get("summary"), Text):
            with suppress(UsageError):  # the checker says why
                paths += [
                    Name(name, file=summary.file, line=summary.line, column=summary.column)
                    for name in summaries.parameters_in(summary.value)
                ]
        return [replace(path, text=path.parts[0]) for path in paths]


@lru_cache(maxsize=64)
def rules_of(script: Script) -> tuple[ScriptRule, ...]:
    return tuple(map(_rule, script.approvals.values()))


def _rule(declaration: Declaration) -> ScriptRule:
    settings = settings_of(declaration)
    escalate = settings.pop("escalate", {})
    if isinstance(settings.get("approvers"), dict):
        more = settings.pop("approvers")
        settings["more"] = tuple((count, more[word]) for word, count in COUNTS.items() if word in more)
    return ScriptRule(declaration, escalate_after=escalate.get("after"), escalate_to=escalate.get("role"), **settings)


def step_behind(script: Script, name: str) -> str | None:
    """The name of the app's step that a tool or a task stands for. None if the script declares it as another kind."""
    if (declaration := script.tools.get(name) or script.mcp_servers.get(name)) is None:
        return name
    return class_name(settings) if "class" in (settings := settings_of(declaration)) else None


def governing(script: Script, name: str, step: str | None = None) -> list[ScriptRule]:
    """The rules for the tool `name`, which may be `Server.tool`, and for the app's `step`. The narrowest is first."""
    rules = rules_of(script)
    named = [rule for each in dict.fromkeys([name, name.partition(".")[0]]) for rule in rules if rule.name == each]
    return named + [rule for rule in rules if step and rule not in named and _stands_for(script, rule.name, step)]


def _stands_for(script: Script, name: str, step: str) -> bool:
    return spelling(step) in map(spelling, (name, step_behind(script, name) or name))


def is_approved(script: Script, run: Run) -> bool:
    """Whether the script itself may hold the call for a person."""
    name = run.name.text
    step = name if run.keyword == "run" else step_behind(script, run.name.parts[0])
    return bool(run.approve or governing(script, name, step))
