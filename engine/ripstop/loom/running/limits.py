"""What keeps a script from hanging or swamping a worker. Lowering one of these could break a stored run."""

from collections.abc import Callable

from ripstop.errors import RipstopError

MOST_CALL_DEPTH = 32
MOST_BLOCK_DEPTH = 128  # open blocks, through all calls
MOST_CHARACTERS = 2_000_000  # of one value
MOST_VALUE_DEPTH = 64
MOST_WORK = 100_000  # statements between two steps
NOTE_WORK = 10  # a note is a row to write


class ScriptFailed(RipstopError):
    """A statement cannot be carried out with the values that it was given."""


class LimitReached(RipstopError):
    """A script went past a limit of the interpreter. No handler sees it."""


class Meter:
    """Counts the work that a script has done since it last heard from a step, which moves `position`."""

    def __init__(self, position: Callable[[], int]) -> None:
        self._position, self._since, self._work = position, position(), 0

    def count(self, statements: int) -> None:
        if self._since != (position := self._position()):
            self._since, self._work = position, 0
        self._work += statements
        if self._work > MOST_WORK:
            raise LimitReached(
                f"The script did the work of {MOST_WORK:,} statements without waiting for a step. "
                "Give the loop a `max`, or a condition that its body changes."
            )


def check_size(characters: int) -> None:
    if characters > MOST_CHARACTERS:
        raise LimitReached(
            f"A value would have {characters:,} characters or more, and the limit is {MOST_CHARACTERS:,}. "
            "Store it with a task, and pass a reference."
        )
