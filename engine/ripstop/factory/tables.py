"""The catalogue of tools, and the agents that were made from descriptions."""

from ripstop.journal.tables.columns import Table, counter, index, moment, payload, string


class ServerRow(Table, table=True):
    """A server's id and tools. Its address and credentials are never stored."""

    __tablename__ = "ripstop_servers"

    id: str = string(primary_key=True)
    tools: str | None = payload()  # as it last listed them
    problem: str | None = payload()  # why it listed no tools when it was last asked
    version: int = counter()  # goes up when the list may be out of date
    asked: int = counter()  # the version that somebody waits for
    answered: int = counter()  # the version that the list and the problem stand for
    listed_at: float | None = moment()
    served_at: float | None = moment()  # when a worker last said that it has it


class ExamplesRow(Table, table=True):
    __tablename__ = "ripstop_tool_examples"

    tool: str = string(primary_key=True)
    requests: str = payload()


class AgentRow(Table, table=True):
    __tablename__ = "ripstop_agents"
    __table_args__ = (
        index("agents_by_tools", "tenant", "tools_digest", where="deleted_at IS NULL", unique=True),
        index("agents_newest", "tenant", "created_at", "id"),
    )

    id: str = string(primary_key=True)
    tenant: str = string()
    name: str = string()
    owner: str | None = string()
    tools_digest: str = string()  # followed by the owner, so that no two owners share an agent
    definition: str = payload()
    created_at: float = moment()
    deleted_at: float | None = moment()


class AgentSessionRow(Table, table=True):
    """The agent and user that own a session's name, and the run of its latest turn. `sessions` stores the turns."""

    __tablename__ = "ripstop_agent_sessions"

    tenant: str = string(primary_key=True)
    name: str = string(primary_key=True)
    agent: str = string()
    user_id: str = string()  # empty for no user
    run: str = string()
