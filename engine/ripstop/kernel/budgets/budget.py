"""A budget as it is declared, and the amounts that it counts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, Self

from ripstop.errors import InvalidValue, UsageError, suggestion
from ripstop.kernel.names import check_choice, check_label

UNITS = ("tokens", "calls", "usd")
WINDOWS = {"minute": 60, "hour": 3600, "day": 86400}
LARGEST_LIMIT = 10**15
_ON_LIMIT = ("stop", "pause", "sleep")


@dataclass(frozen=True, slots=True)
class Spend:
    """What model calls have used, or may use."""

    tokens: int = 0
    calls: int = 0
    usd: Decimal = Decimal(0)

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.tokens + other.tokens, self.calls + other.calls, self.usd + other.usd)

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(self.tokens - other.tokens, self.calls - other.calls, self.usd - other.usd)

    def to_plain(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "calls": self.calls, "usd": _dollars(self.usd)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        return cls(int(plain.get("tokens") or 0), int(plain.get("calls") or 0), Decimal(plain.get("usd") or 0))


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on model calls. A call that might pass one is not made.

    At a limit, "stop" raises BudgetExceeded, and "pause" waits for a top-up by someone with `role`. With `per`, the
    limits hold for each UTC minute, hour or day, and the default is to "sleep" until the next. `warn_at` is a share.
    """

    tokens: int | None = None
    calls: int | None = None
    usd: Decimal | str | float | None = None
    on_limit: Literal["stop", "pause", "sleep"] | None = None
    per: Literal["minute", "hour", "day"] | None = None
    warn_at: float | None = None
    role: str | None = None

    def __post_init__(self) -> None:
        per = None if self.per is None else check_choice(self.per, WINDOWS, "per= of a budget")
        on_limit = check_choice(self.on_limit or ("sleep" if per else "stop"), _ON_LIMIT, "on_limit= of a budget")
        checked = {unit: _limit(unit, getattr(self, unit)) for unit in UNITS} | {"per": per, "on_limit": on_limit}
        for option, value in checked.items():
            object.__setattr__(self, option, value)
        if not self.limits:
            raise InvalidValue('A budget needs tokens=, calls= or usd=, as in Budget(usd="0.50").')
        if on_limit == "sleep" and per is None:
            raise InvalidValue('on_limit="sleep" waits for the next window. Add per="minute", "hour" or "day".')
        if self.warn_at is not None and not (type(self.warn_at) in (int, float) and 0 < self.warn_at <= 1):
            raise InvalidValue(f"warn_at= of a budget is {self.warn_at!r:.80}. Write a share up to 1: 0.8 is 80%.")
        if self.role is not None:
            object.__setattr__(self, "role", check_label(self.role, "role"))
            if on_limit != "pause":
                raise InvalidValue('role= of a budget says who may top it up. Add on_limit="pause".')

    @property
    def limits(self) -> dict[str, Any]:
        """The limits that are set, by unit."""
        return {unit: limit for unit in UNITS if (limit := getattr(self, unit)) is not None}

    def to_plain(self) -> dict[str, Any]:
        plain = {option: value for option, value in asdict(self).items() if value is not None}
        return plain | ({"usd": _dollars(plain["usd"])} if "usd" in plain else {})

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        for option in plain:
            if option not in cls.__dataclass_fields__:
                raise InvalidValue(f"A budget has no {option!r:.80}. {suggestion(option, cls.__dataclass_fields__)}")
        return cls(**plain)


def check_budget(value: object, what: str) -> Budget | None:
    if value is not None and not isinstance(value, Budget):
        raise UsageError(f'{what} is {value!r:.80}. Write a Budget, such as Budget(usd="0.50").')
    return value


def amount(unit: str, value: Any) -> str:
    """An amount in words."""
    if unit == "usd":
        whole, _, cents = _dollars(Decimal(value)).partition(".")
        return f"${whole}.{cents:0<2}"
    return f"{value:,} {unit.removesuffix('s') if value == 1 else unit}"


def _dollars(usd: Decimal) -> str:
    return f"{usd.normalize():f}"


def _limit(unit: str, value: object) -> Any:
    if value is None:
        return None
    try:
        number = Decimal(str(value).strip().removeprefix("$" if unit == "usd" else ""))
        if 0 <= number <= LARGEST_LIMIT and number == round(number, 12 if unit == "usd" else 0):
            return number if unit == "usd" else int(number)
    except InvalidOperation:
        pass
    wanted = 'dollars, such as "0.50", to at most 12 places' if unit == "usd" else "a whole number"
    raise InvalidValue(f"{unit}= of a budget is {value!r:.80}. Write {wanted}, from 0 to 10**15.")
