"""Reads a stored decision, and tells whether two names are one person."""

import unicodedata
from collections.abc import Mapping
from typing import Any


def same_person(one: str | None, other: str | None) -> bool:
    """Letter case, spacing and Unicode's equivalent forms do not make a second person."""
    return one is not None and other is not None and folded(one) == folded(other)


def folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def approvals_in(decision: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Each person's approval, in order. The decision of a single approver has no list, since it is that approval."""
    if not decision or decision.get("decision") != "approve":
        return []
    return list(decision.get("approvals") or [dict(decision)])


def approved_by(decision: Mapping[str, Any] | None) -> list[str]:
    return [each["by"] for each in approvals_in(decision)]
