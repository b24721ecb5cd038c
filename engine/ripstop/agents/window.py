"""Chooses what a request holds: the instructions, the task, and as many of the newest segments as fit."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from ripstop.agents.records import Spec
from ripstop.agents.transcript import Segment, Transcript
from ripstop.agents.wire import mend
from ripstop.models.completion import Message
from ripstop.models.providers import ModelInfo
from ripstop.models.tokens import estimate

LEFT_OUT = "Earlier messages were left out to save room. Calls in them were made, and must not be repeated."
_SMALLEST_CAP = 200  # characters of a result
_LEAST_TO_SAVE = 50  # tokens


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    kept: int  # how many of its segments may be sent again
    narrower: int | None  # a window that would halve what can be left out, if there is anything


def usual_window(spec: Spec, model: ModelInfo, max_tokens: int | None) -> int | None:
    """The agent's window, or the model's if that is smaller. Room is left for the reply."""
    limits = [spec["context_tokens"]]
    if whole := model["context_tokens"]:
        limits.append(whole - min(max_tokens or whole // 8, whole // 2))
    return min(filter(None, limits), default=None)


def fit(transcript: Transcript, tools: list[dict[str, Any]], window: int | None, cap: int) -> Request:
    """Build the request. The newest round is always sent, with its results cut shorter if it would not fit."""
    task = transcript.briefed_task()
    fixed = estimate([*transcript.system(LEFT_OUT), task, *tools])
    room = math.inf if window is None else window - fixed
    if transcript.last_reply is None:
        segments, whole = list(take(transcript.earlier_turns(), room)), True
    else:
        newest, whole = _shortened(transcript, room, cap)
        rounds = (transcript.round(age, cap) for age in range(1, transcript.length))
        # What has left the window stays out, so that a request is never more than the last plus what is new.
        kept = transcript.last_reply["kept"] if whole else 0
        older = islice(chain(rounds, transcript.earlier_turns(kept - (transcript.length - 1))), kept)
        segments = [newest, *take(older, room - estimate(newest))]
    notices = [LEFT_OUT] if len(segments) < transcript.length + transcript.turns_before else []
    own, earlier = segments[: transcript.length], segments[transcript.length :]
    messages = chain(transcript.system(*notices), *reversed(earlier), [task], *reversed(own))
    movable = sum(map(estimate, segments))
    narrower = fixed + movable // 2 if movable // 2 >= _LEAST_TO_SAVE else None
    return Request(mend(messages), len(segments) if whole else 0, narrower)


def take(segments: Iterable[Segment], room: float, size: Callable[[Segment], int] = estimate) -> Iterator[Segment]:
    """The first of `segments`, while they fit in `room`."""
    for segment in segments:
        if (room := room - size(segment)) < 0:
            return
        yield segment


def _shortened(transcript: Transcript, room: float, cap: int) -> tuple[Segment, bool]:
    """The newest round, and whether it is as long as `cap` allows."""
    segment = whole = transcript.round(0, cap, counted=True)
    while (tokens := estimate(segment)) > room and cap > _SMALLEST_CAP:
        longest = max((len(message["content"]) for message in segment if message["role"] == "tool"), default=0)
        cap = max(int(min(cap, longest) * 0.9 * room / tokens), _SMALLEST_CAP)
        segment = transcript.round(0, cap)
    return segment, segment == whole
