"""Faults in `approval` blocks, and what one says that its step's own rule overrides."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ripstop.base.durations import seconds
from ripstop.errors import UsageError
from ripstop.kernel import summaries
from ripstop.loom.anatomy import spelling
from ripstop.loom.checking import conditions
from ripstop.loom.checking.report import Report
from ripstop.loom.checking.shapes import ANY
from ripstop.loom.declarations.approvals import ScriptRule, rules_of, step_behind
from ripstop.loom.problems import Place, Problem
from ripstop.loom.script import Script
from ripstop.loom.syntax.values import Name, Number

if TYPE_CHECKING:
    from ripstop.kernel.approvals import Approval
    from ripstop.kernel.steps import Step


def problems(script: Script, steps: Mapping[str, "Step[..., Any]"]) -> list[Problem]:
    report, alike = Report(script), {spelling(name): step for name, step in steps.items()}
    for rule in rules_of(script):
        _check_alone(rule, report)
        name = step_behind(script, rule.name.partition(".")[0]) or ""
        if step := steps.get(name) or alike.get(spelling(name)):
            _check_arguments(rule, step, report)
            if step.approval:
                _check_against(step.approval, rule, report)
    return report.problems


def _place(rule: ScriptRule, option: str) -> Place:
    return rule.declaration.options.get(option) or rule.declaration


def _check_alone(rule: ScriptRule, report: Report) -> None:
    for condition in rule.conditions:
        if isinstance(value := condition.value, Number) and value.unit:
            report.error(value, "value", "A number in a condition has no unit. Write it in full, as in 5000.")
        elif value is None and condition.operator:
            report.error(condition, "condition", "An argument is never `ok`. Compare it with `==`.")
        conditions.check(condition, ANY, report, has_variable=isinstance(value, Name))
    try:
        summaries.parameters_in(rule.summary or "")
    except UsageError as error:
        report.error(_place(rule, "summary"), "value", str(error).replace("summary=", "`summary`", 1))
    for option, time in (("remind", rule.remind), ("escalate", rule.escalate_after)):
        if time and rule.expires and time >= rule.expires:
            report.error(_place(rule, option), "approval", f"`{option}` must come before the request `expires`.")
    if rule.escalate_to and rule.role in (None, rule.escalate_to):
        message = "`escalate` adds a second role. Give this approval a `role`, and `escalate` another."
        report.error(_place(rule, "escalate"), "approval", message)


def _check_arguments(rule: ScriptRule, step: "Step[..., Any]", report: Report) -> None:
    parameters = inspect.signature(step.code.function).parameters
    if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
        for argument in rule.arguments():
            report.require(argument, "argument", parameters)


def _check_against(own: "Approval", rule: ScriptRule, report: Report) -> None:
    """What would let other people decide is an error. What is only outdone by the step's rule is a warning."""
    if own.role and rule.role not in (None, own.role):
        message = f"The step needs the role {own.role}, and a script cannot change that."
        report.error(_place(rule, "role"), "approval", message)
    if rule.escalate_to and (own.role or own.escalate):
        message = "The step says who may decide, and a script cannot add a role. Give the step `escalate=`."
        report.error(_place(rule, "escalate"), "approval", message)
    count = rule.declaration.options.get("approvers")
    states_count = isinstance(count, Number) and count.value == rule.approvers
    outdone = {
        "when": rule.when and own.when is None,
        "approvers": states_count and isinstance(own.approvers, int) and own.approvers > rule.approvers,
        "summary": rule.summary and own.summary,
        "remind": rule.remind and own.remind and seconds(own.remind) < rule.remind,
        "expires": rule.expires and own.expires is not None and seconds(own.expires) < rule.expires,
    }
    for option in filter(outdone.get, outdone):
        message = f"The step's own rule comes before this `{option}`, since a script can only tighten it."
        report.warn(_place(rule, option), "approval", message)
