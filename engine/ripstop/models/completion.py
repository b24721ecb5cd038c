"""One request to a model, with no retries of its own: each retry is a step."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any, TypedDict

from ripstop.errors import DetailedError
from ripstop.models.providers import check_access, load_litellm

Message = dict[str, Any]

REQUEST_TIMEOUT = 600.0


class ModelError(DetailedError):
    """A request failed. Its details are `transient`, and `status` and `retry_after` where the provider gave them."""


class Usage(TypedDict):
    tokens: int
    usd: str | None  # None for a model with no known price


class Completion(TypedDict):
    message: Message  # whole, since providers want their own fields back unchanged
    finish_reason: str | None
    usage: Usage


def complete(model: str, messages: list[Message], **options: Any) -> Completion:
    """Ask `model` once. `options` are LiteLLM's; those that are None are left to the provider."""
    check_access(model)
    import openai

    given = {name: value for name, value in options.items() if value is not None}
    try:
        response = load_litellm().completion(model, messages, max_retries=0, timeout=REQUEST_TIMEOUT, **given)
    except openai.APIError as error:
        raise _model_error(model, error) from None
    if not response.choices:
        raise ModelError(f"{model} sent a reply with no choices.", transient=True)
    cost = response._hidden_params.get("response_cost")
    return {
        "message": response.choices[0].message.model_dump(exclude_none=True),
        "finish_reason": response.choices[0].finish_reason,
        "usage": {
            "tokens": response.usage.total_tokens,
            "usd": None if cost is None else f"{Decimal(f'{cost:.12f}').normalize():f}",
        },
    }


def _model_error(model: str, error: Exception) -> ModelError:
    status = getattr(error, "status_code", None) or 500  # a failed connection has none
    text = " ".join(str(error).split())
    out_of_credit = "OpenAIException - You exceeded your current quota" in text  # a 429 that waiting does not cure
    retry_after = _retry_after(getattr(error, "litellm_response_headers", None) or {})
    return ModelError(
        f"{model}: {text:.2000}",
        transient=(status in (408, 429) or status >= 500) and not out_of_credit,
        status=status,
        retry_after=retry_after,
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header is a number of seconds or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(float(value), 0) if math.isfinite(float(value)) else None
    with suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None
