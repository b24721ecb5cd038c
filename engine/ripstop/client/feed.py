"""A run's events as they come, for the blocking and the async client alike."""

import time
from collections.abc import Iterator
from itertools import islice

from ripstop.client.connection import Connection
from ripstop.client.cursor import Cursor
from ripstop.client.info import Event
from ripstop.client.reading import Reading
from ripstop.client.waiting import Wait
from ripstop.errors import DatabaseUnavailable
from ripstop.kernel.records import ENDED

_BATCH = 200
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5


def feed(
    connection: Connection, run: str, after: str | None, follow: bool, deadline: float
) -> Iterator[list[Event] | Wait]:
    """Batches of events, and the waits between them, which the caller does in its own way.

    Every event passes through here. One that is not from the journal belongs between two readings, with `after`
    as its cursor.
    """
    pause = _SHORTEST_PAUSE
    while True:
        try:
            reading = Reading(connection.journal, Cursor.load(run, after))
            events = iter(reading)
            while batch := list(islice(events, _BATCH)):
                after, pause = batch[-1].cursor, _SHORTEST_PAUSE
                yield batch
            if reading.run_has_ended or not follow:
                return
        except DatabaseUnavailable:
            if not follow:  # following outlasts a restart of the database
                raise
        if (now := time.monotonic()) >= deadline:
            raise TimeoutError(f"Run {run} has not ended. Go on from the last event's cursor, with after=.")
        yield Wait(ENDED, min(now + pause, deadline))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
