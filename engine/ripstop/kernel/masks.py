"""Keeps a value in which a secret was masked away from effects. A bank would take the mask for an account."""

from ripstop.errors import InvalidValue
from ripstop.kernel import codec
from ripstop.kernel.records import Command
from ripstop.redaction import MASK


def marked(text: str) -> str:
    """A stored value, with the note that a secret in it was masked."""
    return codec.with_types(codec.lines_of(text)[0], (codec.types_of(text) or {}) | {"masked": True})


class Masks:
    """Code can build any text from a masked value, so once a run has seen one, every mask is treated as that secret."""

    def __init__(self) -> None:
        self.source: str | None = None

    def take_in(self, text: str | None, source: str) -> None:
        if self.source is None and text and MASK in text and (codec.types_of(text) or {}).get("masked"):
            self.source = source

    def pass_on(self, text: str) -> str:
        """Mark a value that goes to another run, if it may contain the mask."""
        return marked(text) if self.source and MASK in text else text

    def check(self, command: Command) -> None:
        has_effect = command.policy and command.policy.effect != "read" and not command.policy.internal
        if self.source and has_effect and MASK in command.input:
            raise InvalidValue(
                f"An argument of {command.name} holds {MASK}, and a secret was masked that way in {self.source}. "
                "Read the value inside the step that uses it or, if it is no secret, rename its environment variable."
            )
