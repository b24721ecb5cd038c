"""Arithmetic and statistics in decimals, so that 0.1 + 0.2 is 0.3."""

import ast
import decimal
import math
import operator
import re
import statistics
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Unpack

from pydantic import Field
from simpleeval import FunctionNotDefined, InvalidExpression, NameNotDefined, SimpleEval

from ripstop.errors import NotDone, suggestion
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool

_DIGITS = 200
_SHOWN_DIGITS = 28  # of a result that is not exact
_LARGEST_FACTORIAL = 449  # the last below 1e1000
_TRAPS = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow, decimal.Underflow]
_CONTEXT = decimal.Context(_DIGITS, decimal.ROUND_HALF_UP, Emin=-999, Emax=999, traps=_TRAPS)
_SIGNS = str.maketrans({"^": "**", "\u00d7": "*", "\u00f7": "/", "\u2212": "-"})
_HOW = "Write one expression of plain numbers, with no units, percent signs or thousands separators."


class Calculator(Toolkit):
    def __init__(self, name: str = "calculator", **options: Unpack[ToolkitOptions]) -> None:
        super().__init__(name, "15s", **options)

    def _about(self) -> str:
        return f"Functions: {', '.join(_FUNCTIONS)}. Constants: pi, e. Angles are in radians."

    @tool("{}", "read")
    def calculate(self, expression: Annotated[str, Field(max_length=20_000)]) -> dict[str, Any]:
        """Work out an expression in exact decimals, such as round(19.99 * 1.075, 2) or percentile([3, 5, 9], 90)."""
        try:
            with decimal.localcontext(_CONTEXT) as context:
                value = _evaluate(" ".join(expression.translate(_SIGNS).lower().split()))
                exact = not context.flags[decimal.Inexact]
                return {"result": value if isinstance(value, bool) else _written(value, exact), "exact": exact}
        except (decimal.Overflow, decimal.Underflow, OverflowError):
            problem = "A number is too large or too small. The range is 1e-999 to 1e999."
        except ZeroDivisionError:
            problem = "It divides by zero."
        except ArithmeticError:
            problem = f"It has no real value, or needs more than {_DIGITS} digits."
        except FunctionNotDefined as error:
            problem = f"There is no function {error.func_name[:50]!r}. {suggestion(error.func_name[:50], _FUNCTIONS)}"
        except NameNotDefined as error:
            problem = f"{error.name[:50]!r} is not a number. {_HOW}"
        except (RecursionError, MemoryError):
            problem = "It is nested too deeply. Use sum([...]) for many terms."
        except (SyntaxError, InvalidExpression):
            problem = _HOW
        except (ValueError, TypeError, AttributeError) as error:
            problem = f"A function has the wrong arguments: {error}."
        raise NotDone(f"Cannot calculate that. {problem}")


def _evaluate(text: str) -> Decimal | bool:
    if re.search(r"\d,0\d|%\s*[+-]|#", text):  # max(1,000), 15% + 3 and a comment would give wrong answers
        raise SyntaxError
    source, constants = text.encode(), {"pi": lambda: _inexact(math.pi), "e": Decimal(1).exp}

    def number(node: ast.Constant) -> Decimal:
        digits = source[node.col_offset : node.end_col_offset].decode().replace("_", "")
        if not re.fullmatch(r"[\d.]+(e[+-]?\d+)?", digits):
            raise SyntaxError
        return decimal.getcontext().create_decimal(digits)  # from its text, since a float has lost digits already

    def constant(node: ast.Name) -> Decimal:
        if node.id not in constants:
            raise NameNotDefined(node.id, text)
        return constants[node.id]()

    def call(node: ast.Call) -> Any:
        if not isinstance(node.func, ast.Name) or node.keywords:
            raise SyntaxError
        return nodes[ast.Call](node)

    evaluator = SimpleEval(operators=_OPERATORS, functions=_FUNCTIONS)
    nodes = evaluator.nodes
    evaluator.nodes = {kind: nodes[kind] for kind in (ast.UnaryOp, ast.BinOp, ast.Compare, ast.BoolOp, ast.IfExp)} | {
        ast.Constant: number,
        ast.Name: constant,
        ast.Call: call,
        ast.List: lambda node: [evaluator.eval(text, each) for each in node.elts],
    }
    value = evaluator.eval(text, ast.parse(text, mode="eval").body)
    if not isinstance(value, Decimal | bool):
        raise SyntaxError
    return value


def _written(value: Decimal, exact: bool) -> str:
    if not value.is_finite():
        raise ArithmeticError
    if not exact and -_SHOWN_DIGITS < value.adjusted() < _SHOWN_DIGITS:
        if len(value.as_tuple().digits) > _SHOWN_DIGITS:
            value = value.normalize(decimal.Context(_SHOWN_DIGITS))
    elif not exact:
        return str(value.normalize(decimal.Context(_SHOWN_DIGITS)))
    return format(value or abs(value), "f")


def _of_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*values: Any) -> Any:
        if not all(isinstance(value, Decimal) for value in values):
            raise TypeError("a number is needed where there is a list or a comparison")
        return function(*values)

    return checked


def _of_list(function: Callable[[list[Decimal]], Any]) -> Callable[..., Decimal]:
    """It takes one list, or the numbers themselves."""
    spread = _of_numbers(lambda *values: Decimal(function(list(values))))
    return lambda *values: spread(*(values[0] if len(values) == 1 and isinstance(values[0], list) else values))


def _inexact(value: float) -> Decimal:
    decimal.getcontext().flags[decimal.Inexact] = True
    return Decimal(f"{value:.15g}")


def _in_floats(function: Callable[[float], float]) -> Callable[[Decimal], Decimal]:
    return lambda value: _inexact(function(float(value)))


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    """As for Python's integers. Decimal's own goes towards zero."""
    if not right:
        raise ZeroDivisionError
    whole, rest = divmod(left, right)
    return whole - 1 if rest and (rest < 0) != (right < 0) else whole


def _round(value: Decimal, places: Decimal = Decimal(0), rounding: str = decimal.ROUND_HALF_UP) -> Decimal:
    # In a context of its own: rounding that was asked for leaves a result exact.
    return value.quantize(Decimal(1).scaleb(-places), rounding, _CONTEXT.copy())


def _factorial(value: Decimal) -> Decimal:
    if value > _LARGEST_FACTORIAL:
        raise OverflowError
    if value < 0 or value % 1:
        raise ValueError("factorial takes a whole number from 0")
    return +Decimal(math.factorial(int(value)))


def _percentile(values: list[Decimal], percent: Decimal) -> Decimal:
    if not (isinstance(values, list) and values and 0 <= percent <= 100):
        raise ValueError("percentile takes a list and a number from 0 to 100")
    ordered = _of_numbers(lambda *each: sorted(each))(*values)
    index, part = divmod((len(ordered) - 1) * percent / 100, 1)
    low, high = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return Decimal(low + (high - low) * part)


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _floor_divide,
    ast.Mod: lambda left, right: left - right * _floor_divide(left, right),
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SCALAR: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": _round,
    "round_even": lambda value, places=Decimal(0): _round(value, places, decimal.ROUND_HALF_EVEN),
    "floor": lambda value: value.to_integral_value(decimal.ROUND_FLOOR),
    "ceil": lambda value: value.to_integral_value(decimal.ROUND_CEILING),
    "sqrt": Decimal.sqrt,
    "pow": operator.pow,
    "exp": Decimal.exp,
    "ln": Decimal.ln,
    "log": lambda value, base=None: value.ln() if base is None else value.ln() / base.ln(),
    "log10": Decimal.log10,
    "factorial": _factorial,
    **{name: _in_floats(getattr(math, name)) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "radians")},
}
_OVER_LISTS: dict[str, Callable[..., Any]] = {
    "sum": sum,
    "min": min,
    "max": max,
    "count": len,
    **{name: getattr(statistics, name) for name in ("mean", "median", "mode", "stdev", "pstdev", "variance")},
}
_OPERATORS = {kind: _of_numbers(function) for kind, function in _ARITHMETIC.items()}
_FUNCTIONS = {
    **{name: _of_numbers(function) for name, function in _SCALAR.items()},
    **{name: _of_list(function) for name, function in _OVER_LISTS.items()},
    "percentile": _percentile,
}
