"""An agent's `memory` block: which conversation it continues, and whose facts it keeps."""

from collections.abc import Callable

from ripstop.errors import UsageError
from ripstop.kernel.names import check_label
from ripstop.loom.declarations.knowledge import embedding_of
from ripstop.loom.declarations.options import Settings
from ripstop.loom.syntax.values import PLACEHOLDER
from ripstop.memory.memory import Memory

_SIMILARITY_OF_FORMAT_1 = 0.7


def memory_of(memory: Settings, model: str | None, format: int) -> Memory | None:
    if not keeps_facts(memory):
        return None
    given = {option: memory[option] for option in ("recall", "min_similarity") if option in memory}
    if format == 1:
        given.setdefault("min_similarity", _SIMILARITY_OF_FORMAT_1)
    return Memory(embedding=embedding_of(memory, model), **given)


def keeps_facts(memory: Settings) -> bool:
    return bool(memory.get("facts", "false").lower() != "false")


def converses(memory: Settings) -> bool:
    return bool(memory.keys() & {"conversation", "session", "limit"})


def has_owner(memory: Settings) -> bool:
    """Whether the script says whose memory it is. Otherwise nothing is kept, since every run would share it."""
    return bool(memory.keys() & {"session", "user"}) or varies(memory, "conversation")


def varies(memory: Settings, option: str) -> bool:
    return PLACEHOLDER.search(memory.get(option, "")) is not None


def session_of(name: str, memory: Settings, interpolate: Callable[[str], str], format: int) -> str | None:
    if not converses(memory):
        return None
    session = _filled(memory.get("session", name), f"session of {name}", interpolate)
    conversation = memory.get("conversation", "memory")
    if format > 1 and varies(memory, "conversation"):  # escaped, or "a:b" and "c" would be "a" and "b:c"
        filled = _filled(conversation, f"conversation of {name}", interpolate)
        conversation = filled.replace("%", "%25").replace(":", "%3A")
    return f"{conversation}:{session}"


def user_of(name: str, memory: Settings, interpolate: Callable[[str], str]) -> str | None:
    return _filled(memory["user"], f"user of {name}", interpolate) if "user" in memory else None


def owner_of_facts(name: str, memory: Settings, interpolate: Callable[[str], str], format: int) -> str | None:
    """With no `user`, facts go no further than the conversation does: they belong to its session.

    That is not made the conversation's user, or adding `facts` to a script would cut it off from its sessions.
    """
    if "user" in memory or not (keeps_facts(memory) and converses(memory)):
        return None
    if format > 1 and varies(memory, "conversation"):
        return check_label(session_of(name, memory, interpolate, format) or "", "A session's name")
    return check_label(_filled(memory.get("session", name), f"session of {name}", interpolate), "A session's name")


def _filled(written: str, what: str, interpolate: Callable[[str], str]) -> str:
    for placeholder in PLACEHOLDER.finditer(written):
        if interpolate(placeholder[0]).strip() in ("", placeholder[0]):  # or all who lack it would share one memory
            raise UsageError(f"The memory {what} needs {placeholder[0]}, which has no value.")
    return interpolate(written)
