"""Conditions that cannot be evaluated, or whose outcome is the same whatever the value."""

from ripstop.loom.checking.report import Report, listed
from ripstop.loom.checking.shapes import RESULT, Shape, Shapes
from ripstop.loom.numbers import as_decimal
from ripstop.loom.syntax.values import Condition, Name, Number, Text

EQUALITIES = ("==", "!=")


def literal(value: Text | Number | Name) -> str:
    return value.text if isinstance(value, Name) else value.digits if isinstance(value, Number) else value.value


def check(condition: Condition, shapes: Shapes, report: Report, *, has_variable: bool) -> None:
    """`shapes` are those of the left side. `has_variable` says that the right side is a variable."""
    path, operator, value = condition.path, condition.operator, condition.value
    if operator is None:
        require(path, shapes, "true or false", report)
    elif value is None:
        if shapes and RESULT not in shapes:
            message = f"`{path.text}` is an agent's answer, and only the result of a task is ever ok."
            report.warn(condition, "constant-condition", f"{message} Compare it with `==`.")
    elif operator not in EQUALITIES:
        require(path, shapes, "a number", report)
        if not has_variable and as_decimal(literal(value)) is None:
            advice = "Write a number or a variable on the right, with no quotes."
            report.error(value, "condition", f"`{operator}` compares numbers, and this is none. {advice}")
    elif not has_variable and (wanted := literal(value)):  # empty text is what an unset variable gives
        _check_equality(path, value, wanted, shapes, report)


def require(path: Name, shapes: Shapes, wanted: str, report: Report) -> None:
    """Reports a value that is never what a statement needs."""
    if shapes and not any(_may_be(shape, wanted) for shape in shapes):
        message = f"`{path.text}` is never {wanted}, so a run fails here."
        advice = f"It is a task's result: use a field, such as `{path.text}.value`." if RESULT in shapes else ""
        report.warn(path, "wrong-type", f"{message} {advice or 'Change its schema, or this statement.'}")


def _may_be(shape: Shape, wanted: str) -> bool:
    if shape.kind == "enum":
        if wanted == "a number":
            return any(as_decimal(choice) is not None for choice in shape.choices or ())
        return wanted != "a list" and any(choice.lower() in ("true", "false") for choice in shape.choices or ())
    own = {"true or false": "boolean", "a number": "number", "a list": "list"}[wanted]
    return shape.kind in (own, "string", "answer")


def _check_equality(path: Name, value: Text | Number | Name, wanted: str, shapes: Shapes, report: Report) -> None:
    if isinstance(value, Number):
        require(path, shapes, "a number", report)
    elif isinstance(value, Name) and wanted.lower() in ("true", "false"):
        return require(path, shapes, "true or false", report)
    elif isinstance(value, Name) and wanted == "null":
        report.warn(value, "constant-condition", 'Here `null` is those letters. To test for no value, write `""`.')
    elif shapes == {RESULT}:
        message = f"`{path.text}` is a task's result, and never a text."
        report.warn(path, "wrong-type", f"{message} Compare `{path.text}.outcome` or `{path.text}.value`.")
    options = [("true", "false") if shape.kind == "boolean" else shape.choices or () for shape in shapes]
    if not options or not all(options) or any(wanted in choices for choices in options):
        return None
    choices = dict.fromkeys(sorted({choice for each in options for choice in each}))
    numbers = set(map(as_decimal, choices)) - {None}
    if not isinstance(value, Number) or (numbers and as_decimal(wanted) not in numbers):
        message = f'`{path.text}` is never "{wanted}": it is one of {listed(choices)}.'
        report.warn(value, "impossible-value", f"{message} {report.nearest(wanted, choices)}")
    return None
