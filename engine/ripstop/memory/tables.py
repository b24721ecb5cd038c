"""Facts that agents have saved. They outlive the runs that saved them."""

from ripstop.journal.tables.columns import Table, index, moment, payload, string


class MemoryRow(Table, table=True):
    __tablename__ = "ripstop_memories"
    __table_args__ = (index("memories_of_user", "tenant", "user_id", "agent"),)

    tenant: str = string(primary_key=True)
    id: str = string(primary_key=True)
    user_id: str = string()
    agent: str = string()
    fact: str = payload()
    embedding: str = string()  # the model that made `vector`
    vector: str = payload()  # little-endian float32 in base64; a payload, since it gives much of the text away
    run: str = string()
    created_at: float = moment()
