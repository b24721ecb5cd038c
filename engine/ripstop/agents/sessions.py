"""The steps that begin and end a session's turn."""

import math
from itertools import chain
from typing import Any

from ripstop.agents.earlier_calls import calls_in, joined
from ripstop.agents.guard import Screen
from ripstop.agents.records import History
from ripstop.agents.transcript import Records, Transcript
from ripstop.agents.window import take
from ripstop.agents.wire import mend
from ripstop.kernel.current import current_step
from ripstop.models.completion import Message
from ripstop.models.tokens import request_bound
from ripstop.redaction import MASK
from ripstop.sessions.protocol import Calls, Sessions

_MOST_TURNS = 200  # that are sent
_UNFINISHED = "(This turn ended before an answer.)"


def begin_turn(session: str, agent: str, setup: str) -> Any:
    """A History, or None while another turn is open. The messages stay where they are stored."""
    sessions, records = current_step().store(Sessions), Records(setup)
    spec, user = records.spec, records.user
    if (turns := sessions.begin(session, agent, setup, user)) is None:
        return None
    screen = Screen(spec["pii"])
    fitting = take(reversed(sessions.history(session, turns, _MOST_TURNS, user)), spec["context_tokens"] or math.inf)
    fitting = take(fitting, spec["models"][0]["defaults"].get("history_window", math.inf), size=len)
    messages = mend(screen(list(chain(*fitting)), "the session"))
    bound, calls = request_bound(messages), _calls_so_far(session, user)
    history = History(turns=turns, kept=len(fitting), findings=screen.findings, bound=bound, calls=calls)
    if any(MASK in str(each.get("content")) for each in messages if each["role"] != "assistant"):
        history["masked"] = True
    return history


def end_turn(session: str, turn: Any, answer: str | None, calls: Any = None) -> None:
    """Store the turn and free the session. One that failed or was cancelled is stored too if it called a tool."""
    records = Records(turn["setup"])
    every = joined(_calls_so_far(session, records.user), calls or {})
    current_step().store(Sessions).end(session, turn["setup"], _messages(records, turn, answer), records.user, every)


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
