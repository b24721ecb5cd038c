"""The one row by which a journal is told from a restored copy of it."""

from sqlmodel import Field

from ripstop.journal.tables.columns import Table, moment, string


class JournalRow(Table, table=True):
    __tablename__ = "ripstop_journal"

    id: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    home: str | None = string()  # tells this database from a copy of it
    seed: str | None = string()  # makes the seeds of scheduled runs
    restored_at: float | None = moment()  # when it was last found to have lost commits
    pruned_through: float | None = moment()  # runs that ended before this may have been pruned
    form_key: str | None = string()  # makes the console's CSRF tokens under a host application's login
