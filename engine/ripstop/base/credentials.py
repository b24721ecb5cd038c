"""Credentials that code and config files only name. Each is read when it is used, so it can be rotated."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from ripstop import redaction
from ripstop.errors import NotDone, UsageError

_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
_FILE = r"\w[\w.-]*"
_NAMED = re.compile(rf"env\.({_VARIABLE})|\$\{{(?:env:)?({_VARIABLE})\}}|secret\.({_FILE})", re.IGNORECASE)
_PLACEHOLDER = re.compile(rf"\$\{{(?:secret[.:]({_FILE})|(?:env[.:])?({_VARIABLE})(?::-([^{{}}]*))?)\}}")
_LONGEST_FILE = 65_536


@dataclass(frozen=True, slots=True, repr=False)
class Secret:
    """Where a credential is kept. It never holds the value."""

    _kind: Literal["env", "file", "secret"]
    _name: str

    @classmethod
    def env(cls, name: str) -> Self:
        """The environment variable `name`."""
        if not isinstance(name, str) or not re.fullmatch(_VARIABLE, name):
            raise UsageError('Secret.env takes the name of a variable, such as "API_TOKEN", and not its value.')
        return cls("env", name)

    @classmethod
    def file(cls, path: str | os.PathLike[str]) -> Self:
        """The content of a file."""
        return cls("file", os.path.abspath(os.path.expanduser(path)))

    @classmethod
    def parse(cls, text: "str | Secret", what: str) -> "Secret":
        """From `env.NAME`, `${NAME}` or `secret.NAME`, which is a file in RIPSTOP_SECRETS_DIR."""
        if isinstance(text, Secret):
            return text
        if not isinstance(text, str) or not (found := _NAMED.fullmatch(text.strip())):
            # The text is left out of the message, since it may be the credential itself.
            raise UsageError(f"{what} must say where the credential is kept. Write env.NAME or secret.NAME.")
        return cls("secret", found[3]) if found[3] else cls("env", found[1] or found[2])

    def __repr__(self) -> str:
        return f"<Secret {self._kind}.{self._name}>"

    def reveal(self) -> str:
        """The value, which this process masks from now on. Raises NotDone, saying what to set, if there is none."""
        if self._kind == "env":
            value, fix = os.environ.get(self._name, ""), f"Set the environment variable {self._name}"
        else:
            folder = os.environ.get("RIPSTOP_SECRETS_DIR") or "/run/secrets"
            path = Path(self._name) if self._kind == "file" else Path(folder, self._name)
            value, fix = _read(path), f"Put it in the file {path}"
        if not (value := value.rstrip("\r\n")):
            raise NotDone(f"A credential is missing. {fix} where the worker runs.")
        redaction.register(value)
        return value


def expand(text: str | Secret) -> str:
    """`text` with each `${NAME}`, `${NAME:-default}` and `${secret.NAME}` filled in. Raises NotDone if one is unset."""
    return text.reveal() if isinstance(text, Secret) else _PLACEHOLDER.sub(_fill, text)


def _fill(placeholder: re.Match[str]) -> str:
    file, variable, default = placeholder.groups()
    if file:
        return Secret("secret", file).reveal()
    value = os.environ.get(variable) or (os.environ.get(variable) if default is None else default)
    if value is None:
        raise NotDone(f"{placeholder[0]} has no value. Set the environment variable {variable} where the worker runs.")
    return value.rstrip("\r\n")  # masked if its name looks secret: ${HOME} must stay readable in results


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            text = file.read(_LONGEST_FILE + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise NotDone(f"The secret file {path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise NotDone(f"The secret file {path} is not UTF-8 text. Save it as that.") from None
    if len(text) > _LONGEST_FILE:
        raise NotDone(f"The secret file {path} has more than {_LONGEST_FILE:,} characters. Keep only the credential.")
    return text
