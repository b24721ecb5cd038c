"""A script's `schedule` blocks as the kernel's schedules."""

from typing import Any

from ripstop.errors import InvalidValue, suggestion
from ripstop.kernel.names import check_choice
from ripstop.kernel.schedules import Schedule, ScheduleOptions
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script
from ripstop.loom.syntax.tree import Declaration, Delegate, Destination, Target, Workflow
from ripstop.loom.syntax.values import Invocation, Name, Node, Number, Text
from ripstop.settings import Settings

_TARGETS = ("run", "workflow", "agent")
OPTIONS = (*_TARGETS, "task", "cron", "every", "pattern", "initial_delay", "timezone", "misfire", "overlap")
_MISFIRE = {"run_once": "latest", "latest": "latest", "skip": "skip", "run_all": "all", "all": "all"}
_OVERLAP = {"skip": "skip", "queue": "wait", "wait": "wait", "allow": "allow", "cancel": "cancel"}


def problems(script: Script) -> list[Problem]:
    found = []
    for declaration in script.schedules.values():
        try:
            schedule_of(declaration, script)
        except InvalidValue as error:
            found.append(Problem.at(declaration.name, "schedule", f"Schedule `{declaration.name.text}`: {error}"))
    return found


def schedule_of(declaration: Declaration, script: Script) -> Schedule:
    """Raises InvalidValue."""
    for option in declaration.options.entries:
        if option.name.text not in OPTIONS:
            raise InvalidValue(f"there is no option `{option.name.text}`. {suggestion(option.name.text, OPTIONS)}")
    given = {option.name.text: option.value for option in declaration.options.entries}
    if sum(target in given for target in _TARGETS) != 1 or ("agent" in given) != isinstance(given.get("task"), Text):
        raise InvalidValue('write either `run: Main(topic = "x")`, or `agent: Name` with `task: "..."`.')
    if sum(timing in given for timing in ("cron", "every", "pattern")) != 1:
        raise InvalidValue('write either `cron: "0 9 * * *"` or `every: 15m`.')
    if "pattern" in given:
        pattern = given.pop("pattern")
        is_cron = isinstance(pattern, Text) and (len(pattern.value.split()) >= 5 or pattern.value.startswith("@"))
        given["cron" if is_cron else "every"] = pattern
    options = ScheduleOptions(
        cron=_word(given, "cron"),
        every=every.seconds if isinstance(every := given.get("every"), Number) else _word(given, "every"),
        timezone=_word(given, "timezone") or "UTC",
        missed=_choice(given, "misfire", _MISFIRE) or "latest",
        overlap=_choice(given, "overlap", _OVERLAP) or "skip",
    )
    return Schedule.checked(declaration.name.text, *_start(declaration, script), options, Settings.max_payload)


def agent_workflows(script: Script) -> dict[str, Workflow]:
    """A schedule of an agent starts a workflow of the schedule's name, which is one `delegate`."""
    workflows = {}
    for name, declaration in script.schedules.items():
        agent, task = declaration.options.get("agent"), declaration.options.get("task")
        if isinstance(agent, Name | Text) and isinstance(task, Text):
            at: dict[str, Any] = {"file": task.file, "line": task.line, "column": task.column}
            target = Target(agent if isinstance(agent, Name) else Name(agent.value, **at), **at)
            body = (Delegate(task, target, Destination(Name("result", **at), **at), **at),)
            workflows[name] = Workflow(declaration.name, (), body, **at)
    return workflows


def _start(declaration: Declaration, script: Script) -> tuple[str, dict[str, Any]]:
    given = {option.name.text: option.value for option in declaration.options.entries}
    if "agent" in given:
        if _word(given, "agent") and declaration.name.text in script.workflows:
            raise InvalidValue("a workflow has the same name. Rename one of them.")
        return declaration.name.text, {}
    if isinstance(call := given.get("run"), Invocation):
        arguments: dict[str, Node] = {argument.name.text: argument.value for argument in call.arguments}
        name, inputs = call.name.text, {each: _word(arguments, each) for each in arguments}
    else:
        name, inputs = str(_word(given, "run" if "run" in given else "workflow")), {}
    if name in script.workflows:
        parameters = [parameter.text for parameter in script.workflows[name].parameters]
        if set(parameters) != inputs.keys():
            raise InvalidValue(f"write `run: {name}({', '.join(f'{each} = ...' for each in parameters)})`.")
    return name, inputs


def _word(given: dict[str, Any], option: str) -> str | None:
    match given.get(option):
        case None:
            return None
        case Text(value=word) | Name(text=word) | Number(digits=word):
            return word
    raise InvalidValue(f"`{option}` takes a word, a number or text in quotes.")


def _choice(given: dict[str, Any], option: str, choices: dict[str, str]) -> Any:
    word = _word(given, option)
    return None if word is None else choices[check_choice(word, choices, f"`{option}`")]
