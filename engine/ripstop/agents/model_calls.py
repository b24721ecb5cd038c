"""The steps that ask a model: for the next reply, and for a judge's verdict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ripstop.agents import confidence
from ripstop.agents.code import AgentCode
from ripstop.agents.guard import Screen
from ripstop.agents.observations import as_text
from ripstop.agents.output import answer_of, find_json
from ripstop.agents.records import Attempt, Judgement, Reply, Spec, Turn
from ripstop.agents.transcript import Records, Transcript, describe_tools
from ripstop.agents.window import fit, usual_window
from ripstop.agents.wire import sendable
from ripstop.errors import InvalidValue
from ripstop.guards import bias
from ripstop.guards.screening import StreamMask
from ripstop.kernel import codec
from ripstop.kernel.current import current_step
from ripstop.kernel.values import digits
from ripstop.models.completion import complete
from ripstop.models.failures import ModelError
from ripstop.models.tokens import request_bound
from ripstop.redaction import scrub
from ripstop.tools import schemas

_ANSWER = "the answer"
_LONGEST_PROBLEM = 2000
_CUT_OFF = {
    "length": "it was cut off at the token limit (max_tokens), so it must be shorter",
    "content_filter": "it was cut off by the provider's content filter",
}


def ask(records: Records, turn: Turn, attempt: Attempt, code: AgentCode) -> Reply:
    spec, screen = records.spec, Screen(records.spec["pii"])
    model, tools = spec["models"][attempt["model"]], describe_tools(spec["tools"])
    window = attempt["window"] or usual_window(spec, model, attempt["max_tokens"])
    request = fit(Transcript(records, turn, screen, attempt["model"]), tools, window, spec["max_observation_chars"])
    screen.withhold_if_blocked()
    try:
        with _streamed(spec) as on_text:
            completion = complete(
                model,
                request.messages,
                on_text=on_text,
                output_schema=spec["output"],
                tools=tools or None,
                max_tokens=attempt["max_tokens"],
                temperature=spec["temperature"],
            )
    except ModelError as error:
        if error.details.get("context_window"):
            error.details["narrower"] = request.narrower
        raise
    refusals = code.toolbox.refusals(completion, spec["tools"])
    reply = Reply(
        message=completion["message"],
        finish_reason=completion["finish_reason"],
        usage=completion["usage"],
        model=model["model"],
        asked=attempt["model"],
        refusals=refusals,
        meanings=code.toolbox.meanings(completion["message"], refusals, spec["tools"]),
        kept=request.kept,
        bound=request_bound(request.messages, tools, spec["output"]),
    )
    _guard_text(reply, spec, screen)
    if not reply["refusals"]:
        _judge_answer(reply, spec, _answer_check(records, code))
    return reply


def judge(records: Records, answer: str, attempt: Attempt) -> Judgement:
    model = records.spec["judge"]
    assert model is not None
    completion = complete(model, question_for_judge(records[answer].result), max_tokens=attempt["max_tokens"])
    verdict = Judgement(**completion, model=model["model"], bias=None)
    with suppress(InvalidValue):
        verdict["bias"] = bias.parse_verdict(completion["message"].get("content") or "")
    verdict["message"] = {"role": "assistant", "content": ""}  # its words may quote what it found
    return verdict


def question_for_judge(reply: Reply) -> list[dict[str, Any]]:
    return bias.judge_messages(sendable(as_text(answer_of(reply))))


@contextmanager
def _streamed(spec: Spec) -> Iterator[Callable[[str], None] | None]:
    """A callback that streams the text, if anyone listens. Text that may yet be blocked for bias is not shown."""
    step = current_step()
    if spec["bias"] == "block" or not step.streaming:
        yield None
    elif spec["pii"] in ("mask", "block"):
        mask = StreamMask()
        yield lambda text: step.stream(mask.feed(text))
        step.stream(mask.end())
    else:
        yield step.stream


def _guard_text(reply: Reply, spec: Spec, screen: Screen) -> None:
    """Mask the reply before it is recorded. Its calls are left alone: a masked argument would be a wrong one."""
    if text := reply["message"].get("content"):
        # Recording would mask secrets anyway, and so move the answer from where `json_at` says.
        text, screened = codec.loads(scrub(codec.dumps(text))), None
        if text != reply["message"]["content"]:
            reply["masked"] = True
        if screen.mode and spec["output"] is not None and not reply["refusals"]:
            # Screen the parsed value, since a mask can break JSON text, and its escapes can hide an address.
            with suppress(InvalidValue):
                value = digits.loads(text[slice(*find_json(text, _fits(spec)))])
                screened = digits.dumps(screen(value, _ANSWER))
        reply["message"]["content"] = screened or screen(text, _ANSWER)
    if screen.findings:
        reply["findings"] = screen.findings


def _judge_answer(reply: Reply, spec: Spec, check: Callable[[Any], None]) -> None:
    """Record where the answer is in the reply, or why the reply has none."""
    text = reply["message"].get("content") or ""
    try:
        if problem := _CUT_OFF.get(reply["finish_reason"] or "") or (not text.strip() and "it is empty"):
            raise InvalidValue(problem)
        if spec["output"] is not None:
            reply["json_at"] = list(find_json(text, _fits(spec)))
            check(answer_of(reply))
    except Exception as error:  # a validator is the user's code
        reply["problem"] = (str(error) if isinstance(error, InvalidValue) else repr(error))[:_LONGEST_PROBLEM]
        return
    if "confidence" in spec:
        confidence.note_in(reply)
    if spec["bias"] and not spec["judge"]:
        reply["bias"] = bias.by_rules(as_text(answer_of(reply)))


def _answer_check(records: Records, code: AgentCode) -> Callable[[Any], None]:
    if (form := records.task["output"]) is None:
        return code.output.check
    return (lambda value: None) if form["typed"] else _fits(records.spec)


def _fits(spec: Spec) -> Callable[[Any], None]:
    return lambda value: schemas.validate(value, spec["output"] or {})
