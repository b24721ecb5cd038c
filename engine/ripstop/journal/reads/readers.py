"""Which runs a client may read. To it, any other run does not exist."""

from typing import Any, NamedTuple

from sqlalchemy import Text, TextClause, bindparam, text


def for_roles(parameter: str, escalated_to: str = "escalated_to") -> str:
    """A condition on a step: it is for one of the roles in that parameter. With no role, it is anyone's."""
    return f"(role IS NULL OR role IN :{parameter} OR {escalated_to} IN :{parameter})"


# A condition on a step that is or was an approval or a question.
HAS_SAY = f"approval_id IS NOT NULL AND {for_roles('reader_roles')}"


class Reader(NamedTuple):
    """With a `tenant`, only that tenant's runs. With `roles`, only the runs in which those roles have a say."""

    tenant: str | None
    roles: tuple[str, ...] | None = None

    @property
    def of_tenant(self) -> str:
        """The part of `sees` that is about the tenant, for a query that chooses steps by their roles itself."""
        return "TRUE" if self.tenant is None else "ripstop_runs.tenant = :reader_tenant"

    @property
    def sees(self) -> str:
        """A condition on a row of ripstop_runs, which must have no alias. Its parameters are `values`."""
        if self.roles is None:
            return self.of_tenant
        # IS TRUE has PostgreSQL hash the reader's runs once. As a join, a page that few fill reads all runs' steps.
        asked = f"SELECT 1 FROM ripstop_steps AS asked WHERE asked.run_id = ripstop_runs.id AND {HAS_SAY}"
        return f"{self.of_tenant} AND EXISTS ({asked}) IS TRUE"

    @property
    def values(self) -> dict[str, Any]:
        given = {"reader_tenant": self.tenant, "reader_roles": None if self.roles is None else list(self.roles)}
        return {name: value for name, value in given.items() if value is not None}

    def clause(self) -> TextClause:
        """`sees`, for SQLModel."""
        lists = [] if self.roles is None else [bindparam("reader_roles", type_=Text, expanding=True)]
        return text(self.sees).bindparams(*lists).bindparams(**self.values)


OPERATOR = Reader(None)  # reads every run
