"""The steps that begin and end a session's turn."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ripstop.agents.earlier_calls import calls_in, joined
from ripstop.agents.guard import Screen
from ripstop.agents.records import History, Spec
from ripstop.agents.transcript import Records, Segment, Transcript
from ripstop.agents.window import take
from ripstop.agents.wire import mend
from ripstop.kernel.current import current_step
from ripstop.models.completion import Message
from ripstop.models.tokens import estimate, request_bound
from ripstop.redaction import MASK
from ripstop.sessions.protocol import Calls, Sessions

_MOST_TURNS = 200  # that are sent
_FIRST_PAGE = 8  # turns
_UNFINISHED = "(This turn ended before an answer.)"


def begin_turn(session: str, agent: str, setup: str) -> Any:
    """A History, or None while another turn is open. The messages stay where they are stored."""
    sessions, records = current_step().store(Sessions), Records(setup)
    spec, user = records.spec, records.user
    if (turns := sessions.begin(session, agent, setup, user)) is None:
        return None
    screen, fitting = Screen(spec["pii"]), _fitting(_newest_first(session, turns, user), spec)
    messages = mend(screen(list(chain(*fitting)), "the session"))
    bound, calls = request_bound(messages), _calls_so_far(session, user)
    history = History(turns=turns, kept=len(fitting), findings=screen.findings, bound=bound, calls=calls)
    if any(MASK in str(each.get("content")) for each in messages if each["role"] != "assistant"):
        history["masked"] = True
    return history


def end_turn(session: str, turn: Any, answer: str | None, calls: Any = None) -> None:
    """Store the turn and free the session. One that failed or was cancelled is stored too if it called a tool."""
    records = Records.of_turn(turn)
    every = joined(_calls_so_far(session, records.user), calls or {})
    current_step().store(Sessions).end(session, turn["setup"], _messages(records, turn, answer), records.user, every)


def _newest_first(session: str, turns: int, user: str) -> Iterator[Segment]:
    """Each page is twice as long as the last, so that few turns are read beyond those that are taken."""
    sessions, page, too_old = current_step().store(Sessions), _FIRST_PAGE, max(turns - _MOST_TURNS, 0)
    while turns > too_old:
        yield from reversed(sessions.history(session, turns, min(page, turns - too_old), user))
        turns, page = turns - page, 2 * page


def _fitting(turns: Iterator[Segment], spec: Spec) -> list[Segment]:
    """The first of `turns`, as many as some model may be sent."""
    turns = take(turns, spec["context_tokens"] or math.inf)
    turns = take(turns, spec["models"][0]["defaults"].get("history_window", math.inf), size=len)
    if (widest := max(model["context_tokens"] or math.inf for model in spec["models"])) < math.inf:
        screen = Screen(spec["pii"])  # a turn is sent masked, which may make it shorter
        turns = take(turns, widest, size=lambda turn: estimate(screen(turn, "the session")))
    return list(turns)


def _calls_so_far(session: str, user: str) -> Calls:
    """Each turn hands them on, so they outlast the window of turns that a model is sent."""
    sessions = current_step().store(Sessions)
    turns, calls = sessions.calls(session, user)
    return calls_in(chain(*sessions.history(session, turns, turns, user))) if calls is None else calls


def _messages(records: Records, turn: Any, answer: str | None) -> list[Message] | None:
    transcript = Transcript(records, turn, Screen(records.spec["pii"]))
    rounds = (transcript.round(age, records.spec["max_observation_chars"]) for age in range(transcript.length))
    with_calls = [segment for segment in rounds if segment[0].get("tool_calls")]
    if answer is None and not with_calls:
        return None
    last = records[answer].result["message"]["content"] if answer else _UNFINISHED
    return mend([transcript.task, *chain(*reversed(with_calls)), {"role": "assistant", "content": last}])
