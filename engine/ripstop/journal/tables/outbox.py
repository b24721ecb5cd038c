"""Where notices go, and those that have yet to get there. No address or secret is stored."""

from ripstop.journal.tables.columns import Table, counter, index, moment, string


class ChannelRow(Table, table=True):
    """Listed by the workers that can send to it, so that any process can leave a notice for it."""

    __tablename__ = "ripstop_channels"

    name: str = string(primary_key=True)
    seen_at: float = moment()


class DeliveryRow(Table, table=True):
    """One notice on its way to one channel. It tells of a run's end even if the run is pruned first."""

    __tablename__ = "ripstop_deliveries"
    __table_args__ = (index("deliveries_due", "channel", "due_at"),)

    id: str = string(primary_key=True)  # the notice's
    channel: str = string(primary_key=True)
    event: str = string()
    run_id: str = string()
    workflow: str = string()
    tenant: str = string()
    step: str | None = string()
    attempt: int | None  # the step's, which tells one wait for a person from the next
    tries: int = counter()  # the fencing token
    due_at: float = moment()  # the next try, or the end of this one's lease
    created_at: float = moment()
