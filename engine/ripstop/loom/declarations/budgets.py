"""Turns a script's budgets into the kernel's."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from ripstop.errors import InvalidValue
from ripstop.kernel.budgets.budget import WINDOWS, Budget
from ripstop.loom.declarations.options import Refused, Settings, read
from ripstop.loom.declarations.tables import AGENT_BUDGET, BUDGET
from ripstop.loom.syntax.tree import Cap
from ripstop.loom.syntax.values import Options

_ON_LIMIT: dict[str, Any] = {"stop": "stop", "suspend": "sleep", "ask": "pause"}
_WARN_AT = 0.8


def budgets_of(block: Options | None, max_tokens: int | None = None) -> list[Budget]:
    """The budgets of a script or an agent: one for each window, that of `tokens` first. Raises InvalidValue.

    `max_tokens` is a limit that never refills.
    """
    settings = read(block, AGENT_BUDGET, "a budget", []) if block else {}
    limits: dict[Any, Settings] = {}
    for each in block.entries if block else ():
        if (name := each.name.text) in BUDGET.windowed and name in settings:
            limits.setdefault(each.per and each.per.text.lower(), {})[name] = settings[name]
    if not limits.keys() <= {None, *WINDOWS}:
        raise InvalidValue("A budget refills per minute, per hour or per day.")
    if settings.get("when_exhausted") == "suspend" and limits.keys() == {None}:
        raise InvalidValue("`suspend` waits for the budget to refill. Give it a window, as in `tokens: 50000 per day`.")
    if max_tokens is not None:
        in_all = limits.setdefault(None, {})
        in_all["tokens"] = min(max_tokens, in_all.get("tokens", max_tokens))
    budgets = [_budget(own, per, settings) for per, own in limits.items()]
    return sorted(budgets, key=lambda budget: budget.tokens is None)


def budget_of(caps: Sequence[Cap]) -> Budget:
    """The budget of one statement. Raises InvalidValue."""
    return _budget(_tightest(caps), None, {})


def _budget(limits: Settings, per: Any, settings: Settings) -> Budget:
    on_limit = _ON_LIMIT[settings.get("when_exhausted", "stop")]
    return Budget(
        tokens=limits.get("tokens"),
        calls=limits.get("calls"),
        usd=limits.get("cost"),
        per=per,
        on_limit="stop" if on_limit == "sleep" and per is None else on_limit,
        warn_at=settings.get("warn_at", _WARN_AT),
    )


def _tightest(caps: Sequence[Cap]) -> Settings:
    limits: Settings = {}
    for cap in caps:
        try:
            amount = Decimal(BUDGET.options[cap.kind](cap.amount))  # type: ignore[operator]
        except Refused as refusal:
            raise InvalidValue(f"This budget {refusal}") from None
        limits[cap.kind] = min(amount, limits.get(cap.kind, amount))
    return limits
