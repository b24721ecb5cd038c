"""A run's events as they come, for the blocking and the async client alike."""

import time
from collections.abc import Generator, Iterable, Iterator
from itertools import islice

from ripstop.client.connection import Connection
from ripstop.client.cursor import Cursor
from ripstop.client.event_builder import Reading
from ripstop.client.info import Event
from ripstop.client.streamed_text import StreamedText
from ripstop.client.waiting import Wait
from ripstop.errors import DatabaseUnavailable
from ripstop.kernel.states import ENDED

_BATCH = 200
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5
_TOKENS_EVERY = 0.025

_Part = list[Event] | Wait


def feed(connection: Connection, run: str, after: str | None, follow: bool, deadline: float) -> Iterator[_Part]:
    """Batches of events, and the waits between them, which the caller does in its own way."""
    if not follow:
        yield from _batches(Reading(connection.journal, Cursor.load(run, after), connection.shows_tracebacks))
        return
    with connection.broker.relay.listen(run) as inbox:
        yield from _follow(connection, run, StreamedText(inbox, connection.journal.keyring, after), deadline)


def _follow(connection: Connection, run: str, tokens: StreamedText, deadline: float) -> Iterator[_Part]:
    pause = _SHORTEST_PAUSE
    while True:
        told = tokens.cursor
        try:
            tokens.before_reading()
            reading = Reading(connection.journal, Cursor.load(run, told), connection.shows_tracebacks)
            for batch in _batches(tokens.among(reading, reading.running())):
                told, pause = batch[-1].cursor, _SHORTEST_PAUSE
                yield batch
            if reading.run_has_ended:
                return
        except DatabaseUnavailable:  # following outlasts a restart of the database
            tokens.cursor = told
        if (now := time.monotonic()) >= deadline:
            raise TimeoutError(f"Run {run} has not ended. Go on from the last event's cursor, with after=.")
        streamed = yield from _pause(tokens, min(now + pause, deadline))
        pause = _SHORTEST_PAUSE if streamed else min(pause * 1.5, _LONGEST_PAUSE)


def _pause(tokens: StreamedText, until: float) -> Generator[_Part, None, bool]:
    """Between two readings, pass on streamed text without asking the database. True if there was any."""
    streamed = False
    while True:
        if batch := tokens.of_running_steps():
            streamed, until = True, min(until, time.monotonic() + 2 * _SHORTEST_PAUSE)
            yield batch
        if not tokens.are_likely or (soon := time.monotonic() + _TOKENS_EVERY) >= until:
            yield Wait(ENDED, until)
            return streamed
        yield Wait((), soon)


def _batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    remaining = iter(events)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
