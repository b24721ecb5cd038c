"""The list of features. The core imports none of them, and is handed their tables, stores and background loops here.

Whatever needs a slow import (numpy for knowledge, an HTTP client for notices) is imported when it is first used.
"""

from ripstop.autonomy import erasure as erasure_of_cases
from ripstop.autonomy.protocol import Ledgers
from ripstop.autonomy.store import LedgerStore
from ripstop.factory import catalogue
from ripstop.factory import erasure as erasure_of_agents
from ripstop.factory.records import Examples
from ripstop.journal.db.transactions import Journal
from ripstop.journal.encryption import rotation
from ripstop.journal.erasure.erasing import Erasers
from ripstop.journal.reads import views
from ripstop.journal.records import Claim
from ripstop.journal.tables import Table
from ripstop.kernel.current import RunIdentity
from ripstop.knowledge import tables  # noqa: F401 (the other features' stores import their own tables)
from ripstop.knowledge.protocol import Indexes
from ripstop.memory import erasure as erasure_of_facts
from ripstop.memory.memory import Memories
from ripstop.memory.store import MemoryStore
from ripstop.runtime.worker import Features, Worker
from ripstop.sessions import erasure as erasure_of_sessions
from ripstop.sessions.protocol import Sessions
from ripstop.sessions.store import SessionStore


def _open_indexes(journal: Journal, claim: Claim) -> Indexes:
    from ripstop.knowledge.store import IndexStore

    return IndexStore(journal)


def _start_couriers(worker: Worker) -> None:
    if worker.settings.webhook_url or worker.settings.notify_urls:
        from ripstop.notices.courier import start_couriers

        start_couriers(worker)


FEATURES = Features(
    stores={
        RunIdentity: lambda journal, claim: views.run_identity(journal, claim.run),
        Sessions: SessionStore,
        Memories: MemoryStore,
        Indexes: _open_indexes,
        Ledgers: LedgerStore,
        Examples: lambda journal, claim: catalogue.examples(journal),
    },
    starters=[_start_couriers, catalogue.start_cataloguer],
)
ERASERS = Erasers(
    user_tables=[("ripstop_turns", "ended_at"), ("ripstop_memories", "created_at"), ("ripstop_agent_sessions", None)],
    # Ledgers are first, since a user's pruned runs are known only from the others.
    planners=[each.add_tasks for each in (erasure_of_cases, erasure_of_facts, erasure_of_sessions, erasure_of_agents)],
)
SCHEMA = Table.metadata  # it is whole only once this module has been imported


def rotate_keys(journal: Journal) -> rotation.Rotation:
    """Encrypt the payloads of the core and of every feature with the first key."""
    from ripstop.knowledge.storage import pgvector

    return rotation.rotate(journal, SCHEMA.sorted_tables, pgvector.drop_unwanted)
