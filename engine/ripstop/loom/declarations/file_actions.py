"""Loom's `file`: one tool, whose `action` picks one of the Files toolkit's."""

from dataclasses import replace
from typing import Any, Literal

from ripstop.errors import InvalidValue
from ripstop.kernel.records import Command, Effect, Start
from ripstop.kernel.signatures import Arguments
from ripstop.tools.builtin.files import Files
from ripstop.tools.remote import Listed
from ripstop.tools.source import Tool
from ripstop.tools.toolkit import tool

_METHODS = {"read": "read", "list": "list_folder", "exists": "exists", "write": "write", "append": "append"}


class FileActions(Files):
    @tool("{}", "once")
    def act(
        self,
        action: Literal["read", "list", "exists", "write", "append"],
        path: str = ".",
        content: str | None = None,
        offset: int = 0,
        after: str = "",
    ) -> Any:
        """Work with text files. write and append take `content`. To go on with a long file or folder, pass
        `next_offset` as `offset`, or `next_after` as `after`."""
        rest: dict[str, list[Any]] = {"read": [offset], "list": [after], "exists": []}
        return getattr(self, self._actions[action])(path, *rest.get(action, [content]))

    @property
    def _actions(self) -> dict[str, str]:
        """The method for each action that is allowed."""
        methods = _METHODS | ({"write": "overwrite"} if Files._offers(self, "overwrite") else {})
        return {action: method for action, method in methods.items() if Files._offers(self, method)}

    def command(self, tool: Tool, arguments: Arguments, start: Start) -> Command:
        method = getattr(self, self._actions.get(str(arguments.get("action")), "act"))
        return super().command(tool | {"effect": method.declared.effect}, arguments, start)

    def _offers(self, method: str) -> bool:
        return method == "act"

    def _is_gated(self, tool: str, effect: Effect) -> bool:
        """An action needs approval if its own tool does. No two actions that change something have the same effect."""
        actions = (getattr(self, method).declared for method in self._actions.values())
        return any(each.gated for each in actions if each.effect == effect)

    def _list(self, *, fresh: bool) -> list[Listed]:
        return [replace(each, effect="once" if "write" in self._actions else "read") for each in self._listed]

    def _describe(self, listed: Listed) -> Tool:
        return super()._describe(listed) | {"repeatable": {"action": "write"}}

    def _about(self) -> str:
        keeps = " write never changes a file that exists." if self._actions.get("write") == "write" else ""
        return f"Allowed actions: {', '.join(self._actions)}.{keeps} {super()._about()}"

    def _refuse(self, method: str, arguments: Arguments) -> None:
        action, content = arguments["action"], arguments["content"]
        if action not in self._actions:
            raise InvalidValue(f"The action {action} is not allowed. These are: {', '.join(self._actions)}.")
        if content is None and action in ("write", "append"):
            raise InvalidValue(f"{action} needs content.")
        super()._refuse(self._actions[action], {"path": arguments["path"], "content": content or ""})
