"""Shows one turn: the model's words on standard output, and all else on standard error."""

import json
from datetime import datetime
from typing import Any

from ripstop.base.escaping import visible
from ripstop.cli import wording
from ripstop.cli.output import complain, tell
from ripstop.cli.text import length_of_time, named, shorten
from ripstop.client import Event, RunInfo
from ripstop.kernel.records import Kind
from ripstop.kernel.states import RunStatus, StepStatus


class Display:
    def __init__(self) -> None:
        self._depth: int | None = None  # of the agent's own steps; those of an agent that it consults lie deeper
        self._reply: tuple[str | None, int] | None = None  # the step and attempt whose text is being shown
        self._shown = ""
        self._mid_line = False
        self._tools: list[str] = []
        self._began: dict[str | None, datetime] = {}

    def show(self, event: Event) -> None:
        data = event.data
        if event.step and self._depth is None and data["kind"] == Kind.AGENT:
            self._depth = event.step.count("/")
        if data.get("kind") == Kind.TOOL:
            self._show_tool(event)
        elif data.get("kind") == Kind.MODEL and (event.step or "").count("/") == self._depth:
            self._show_reply(event)

    def finish(self, run: RunInfo, seconds: float) -> None:
        self.end_line()
        if run.status == RunStatus.SUCCEEDED:
            if not _same(run.result, self._shown):
                is_text = isinstance(run.result, str)
                self._write(run.result if is_text else json.dumps(run.result, ensure_ascii=False, indent=2))
                self.end_line()
        elif run.status == RunStatus.FAILED:
            complain(run.error or "The turn failed.")
        else:
            tell(f"The turn was {run.status}.")
        tools = f"tools: {', '.join(dict.fromkeys(self._tools))}" if self._tools else "no tools"
        spent = wording.spent(run.usage) or "no model calls"
        tell(f"[{tools} | {length_of_time(seconds)} | {spent}{'' if run.usage.usd else ', no known cost'}]")

    def end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _show_tool(self, event: Event) -> None:
        data = event.data
        if event.type == "step_issued":
            self.end_line()
            tell(f"  -> {data['name']}({shorten(named(data['input']), 200)})")
        elif event.type == "step_started":
            self._tools.append(data["name"])
            self._began.setdefault(event.step, event.time)
        elif event.type == "step_settled":
            took = event.time - self._began.pop(event.step, event.time)
            outcome = data["error"] or json.dumps(data["result"], ensure_ascii=False)
            self.end_line()
            tell(
                f"  <- {data['name']} {data['status']} in {length_of_time(max(took.total_seconds(), 0))}: "
                f"{shorten(outcome, 100)}"
            )

    def _show_reply(self, event: Event) -> None:
        data = event.data
        if event.type == "token":
            if self._reply != (reply := (event.step, data["attempt"])):
                self.end_line()
                self._reply, self._shown = reply, ""
            if data["offset"] == len(self._shown):  # after a gap, the rest comes from the journal
                self._add(data["text"])
        elif event.type == "step_settled" and self._shown and self._reply == (event.step, data["attempts"]):
            if data["status"] == StepStatus.SUCCEEDED:
                whole = data["result"]["message"].get("content") or ""
                self._add(whole[len(self._shown) :] if whole.startswith(self._shown) else "")
            self.end_line()
            if data["status"] == StepStatus.FAILED:
                self._shown = ""
                tell("  (That reply broke off.)")

    def _add(self, text: str) -> None:
        self._shown += text
        self._write(text)

    def _write(self, text: str) -> None:
        if text := text.replace("\r\n", "\n"):
            print(visible(text, keep="\n\t"), end="", flush=True)
            self._mid_line = not text.endswith("\n")


def _same(result: Any, shown: str) -> bool:
    if isinstance(result, str):
        return result.strip() == shown.strip()
    try:
        return bool(json.loads(shown) == result)
    except (ValueError, RecursionError):
        return False
