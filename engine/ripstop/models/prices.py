"""Prices in US dollars, as decimal text: JSON carries that without rounding."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

# Tiers by length and cache lifetimes count. Service tiers (`_priority`, `_flex`) apply only on request.
_INPUT = re.compile(r"(input_cost_per_token|cache_creation_input_token_cost)(_above_\d+(k_tokens|hr))*")
_OUTPUT = re.compile(r"output_cost_per_(reasoning_)?token(_above_\d+k_tokens)?")
_UPLIFT = re.compile(r"regional_\w*uplift_multiplier\w*")
_NOT_BY_TOKEN = re.compile(r"(input_|output_)?cost_per_(request|second)")


def as_text(usd: Decimal | float) -> str:
    return f"{Decimal(f'{usd:.15f}').normalize():f}"


def per_token(per_million: Decimal | None) -> str | None:
    return None if per_million is None else f"{per_million.scaleb(-6).normalize():f}"


def highest_prices(listing: Mapping[str, Any]) -> tuple[str, str] | tuple[None, None]:
    """The most that an input token and an output token can cost, from a model's listing in LiteLLM."""
    read, written = (max(_numbers(listing, pattern), default=None) for pattern in (_INPUT, _OUTPUT))
    if read is None or written is None or any(_numbers(listing, _NOT_BY_TOKEN)):
        return None, None
    uplift = max([Decimal(1), *_numbers(listing, _UPLIFT)])
    return as_text(read * uplift), as_text(written * uplift)


def _numbers(value: Any, pattern: re.Pattern[str]) -> Iterator[Decimal]:
    """The numbers whose names match, at any depth, since tiers and schedules are nested."""
    if isinstance(value, list):
        for each in value:
            yield from _numbers(each, pattern)
    elif isinstance(value, Mapping):
        for name, each in value.items():
            if isinstance(each, int | float) and pattern.fullmatch(name):
                yield Decimal(str(each))
            else:
                yield from _numbers(each, pattern)
