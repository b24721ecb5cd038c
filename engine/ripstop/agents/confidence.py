"""An agent states how sure it is, and a person is asked when that is too little."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from ripstop.agents.records import Reply, Spec, Threshold
from ripstop.base.durations import Duration
from ripstop.errors import UsageError
from ripstop.kernel.approvals import make_request
from ripstop.kernel.records import Request
from ripstop.kernel.signatures import Arguments
from ripstop.tools.source import Tool

ARGUMENT, FIELD = "stated_confidence", "confidence"  # of a call, and of a typed answer
_MEANING = "how likely it is, from 0 to 1, that a careful person would agree"
_FRACTION = re.compile(r"(\d{1,3}(?:[.,]\d+)?|\.\d+) ?(%?)", re.ASCII)
_LAST_LINE = re.compile(r"[*_ ]*confidence[*_ ]*[:=](.*)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Confidence:
    """Holds an agent's answer, and each of its calls with an effect, unless it states `at_least` this much."""

    at_least: float
    role: str | None = None
    expires: Duration | None = None

    def __post_init__(self) -> None:
        if type(self.at_least) not in (int, float) or not 0 <= self.at_least <= 1:
            raise UsageError(f"at_least= is {self.at_least!r:.80}. Write a number from 0 to 1, such as 0.8.")
        self._threshold()

    def _threshold(self) -> Threshold:
        request = make_request(self.role, self.expires)
        return Threshold(at_least=self.at_least, role=request.role, expires=request.expires)


def add_to_prompt(spec: Spec) -> None:
    """Change the instructions and the tools so that they ask for a confidence."""
    if spec["output"] is None:
        wish = f'End your final answer with a line such as "Confidence: 0.7", which says {_MEANING} with it.'
    elif FIELD in spec["output"].get("properties", {}):
        wish = f"The field {FIELD} of your final answer says {_MEANING} with it."
    else:
        raise UsageError(f"An agent with confidence= states it in its answer. Give its output a field {FIELD}: float.")
    spec["instructions"] = f"{spec['instructions']}\n\n{wish}"
    spec["tools"] = [tool if tool["effect"] == "read" else _rated(tool) for tool in spec["tools"]]


def _rated(tool: Tool) -> Tool:
    if ARGUMENT in tool["parameters"].get("properties", {}):
        raise UsageError(f"{tool['name']} has a parameter {ARGUMENT}, a name that confidence= needs. Rename it.")
    return tool | {"rated": True}


def offered_parameters(tool: Tool) -> dict[str, Any]:
    """A tool's parameters as the model is told them."""
    schema = tool["parameters"]
    if not tool.get("rated"):
        return schema
    added = {ARGUMENT: {"type": "number", "description": f"Say {_MEANING} with this call."}}
    return schema | {
        "properties": schema.get("properties", {}) | added,
        "required": [*schema.get("required", ()), ARGUMENT],
    }


def split_call(tool: Tool, written: Arguments) -> tuple[Arguments, float | None]:
    """The arguments that are the tool's own, and the confidence."""
    if not tool.get("rated"):
        return written, None
    return {name: value for name, value in written.items() if name != ARGUMENT}, _read(written.get(ARGUMENT))


def note_in(reply: Reply) -> None:
    """Record the confidence of an answer. In text, the line that states it is no part of the answer."""
    text = reply["message"]["content"]
    if "json_at" in reply:
        value = json.loads(text[slice(*reply["json_at"])])
        reply["confidence"] = _read(value.get(FIELD)) if isinstance(value, dict) else None
        return
    before, _, last = text.rstrip().rpartition("\n")
    reply["confidence"] = None
    if before.strip() and (stated := _LAST_LINE.fullmatch(last)):
        reply["confidence"], reply["text_ends"] = _read(stated[1].strip("*_ ").removesuffix(".")), len(before.rstrip())


def _read(stated: Any) -> float | None:
    """Read 0.8, "0.8" or "80%". A bare 80 or 8 is on an unknown scale, so it gives None."""
    if isinstance(stated, str) and (fraction := _FRACTION.fullmatch(stated.strip())):
        stated = float(fraction[1].replace(",", ".")) / (100 if fraction[2] else 1)
    return stated if type(stated) in (int, float) and 0 <= stated <= 1 else None


def review_request(threshold: Threshold | None, stated: float | None) -> Request | None:
    """What to ask a person, if the confidence is too low."""
    if threshold is None or (stated is not None and stated >= threshold["at_least"]):
        return None
    said = "no usable confidence" if stated is None else f"a confidence of {stated:g}"
    reason = f"The agent stated {said}, and needs {threshold['at_least']:g} to go on alone."
    return Request(role=threshold["role"], expires=threshold["expires"], reason=reason)


def with_editable_answer(request: Request, output: dict[str, Any] | None) -> Request:
    form = dict(output or {"type": "string"})
    definitions = {"$defs": form.pop("$defs")} if "$defs" in form else {}
    return replace(request, schema={"type": "object", "properties": {"answer": form}, **definitions})


def confirm_answer(answer: Any) -> Any:
    """The step that a person approves. Its result has the form of the reply whose place it takes."""
    if isinstance(answer, str):
        return {"message": {"role": "assistant", "content": answer}}
    text = json.dumps(answer, ensure_ascii=False)
    return {"message": {"role": "assistant", "content": text}, "json_at": [0, len(text)]}
