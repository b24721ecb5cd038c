"""What a host application says about a caller."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Identity:
    """Whom `create_app(authenticate=)` has found logged in. They have the rights of a token with the same fields.

    With no `tenant` they see every tenant's runs. The `scope` "decide" is `--decide-only`, and "start" `--start-only`.
    """

    name: str
    roles: Collection[str] = ()
    tenant: str | None = None
    scope: Literal["all", "decide", "start"] = "all"
