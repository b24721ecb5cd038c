"""The ledgers of decisions. They outlive the runs that wrote them."""

from sqlmodel import Field

from ripstop.journal.tables.columns import Table, flag, index, moment, payload, string


class StandingRow(Table, table=True):
    __tablename__ = "ripstop_standings"
    __table_args__ = (index("broken_standings", "tenant", "ladder", where="broken"),)

    tenant: str = string(primary_key=True)
    ladder: str = string(primary_key=True)  # the decision's name
    group_name: str = string(primary_key=True)
    queue: str = string()  # where requests to climb are run
    head: str | None = payload()
    seal: str | None = string()
    broken: bool = flag()


class LedgerRow(Table, table=True):
    __tablename__ = "ripstop_ledger"
    __table_args__ = (index("ledger_by_case", "case_id"), index("ledger_by_run", "run"))

    tenant: str = string(primary_key=True)
    ladder: str = string(primary_key=True)
    group_name: str = string(primary_key=True)
    number: int = Field(primary_key=True)  # from 1
    kind: str = string()
    case_id: str = string()
    run: str = string()
    at: float = moment()
    facts: str = payload()
    seal: str = string()
