"""A script's budgets as ripstop's."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from ripstop.errors import InvalidValue
from ripstop.kernel.budgets import WINDOWS, Budget
from ripstop.loom.cast.options import Refused, Settings, read
from ripstop.loom.cast.tables import AGENT_BUDGET, BUDGET
from ripstop.loom.syntax.tree import Cap, Declaration
from ripstop.loom.syntax.values import Options

_ON_LIMIT: dict[str, Any] = {"stop": "stop", "suspend": "sleep", "ask": "pause"}
_WARN_AT = 0.8


def budget_of(node: Declaration | Options | Cap | Sequence[Cap] | None, max_tokens: int | None = None) -> Budget | None:
    """The budget of a script, an agent or a statement, or None if it limits nothing. Raises InvalidValue.

    `max_tokens` lowers its limit on tokens, which still refills if it has a window.
    """
    block = node.options if isinstance(node, Declaration) else node
    if isinstance(block, Options):
        settings, per = read(block, AGENT_BUDGET, "a budget", []), _window(block)
    else:
        settings, per = _tightest([block] if isinstance(block, Cap) else block or ()), None
    if max_tokens is not None:
        settings["tokens"] = min(max_tokens, settings.get("tokens", max_tokens))
    if not settings.keys() & BUDGET.windowed:
        return None
    if settings.get("when_exhausted") == "suspend" and per is None:
        raise InvalidValue("`suspend` waits for the budget to refill. Give it a window, as in `tokens: 50000 per day`.")
    return Budget(
        tokens=settings.get("tokens"),
        calls=settings.get("calls"),
        usd=settings.get("cost"),
        per=per,
        on_limit=_ON_LIMIT[settings.get("when_exhausted", "stop")],
        warn_at=settings.get("warn_at", _WARN_AT),
    )


def _window(block: Options) -> Any:
    windows = {each.per and each.per.text.lower() for each in block.entries if each.name.text in BUDGET.windowed}
    if not windows <= {None, *WINDOWS}:
        raise InvalidValue("A budget refills per minute, per hour or per day.")
    if len(windows) > 1:
        raise InvalidValue("The limits of one budget share one window. Write the same `per` after each, or none.")
    return next(iter(windows), None)


def _tightest(caps: Sequence[Cap]) -> Settings:
    limits: Settings = {}
    for cap in caps:
        try:
            amount = Decimal(BUDGET.options[cap.kind](cap.amount))  # type: ignore[operator]
        except Refused as refusal:
            raise InvalidValue(f"This budget {refusal}") from None
        limits[cap.kind] = min(amount, limits.get(cap.kind, amount))
    return limits
