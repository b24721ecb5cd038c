"""Corrects Flower's rows from the journal, in rounds whose cost does not depend on the journal's size.

It runs on Flower's event loop, and waits there for a thread that does the reading.
"""

import asyncio
import logging
import math
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import Any, NamedTuple, TypeVar

from ripstop.errors import RipstopError
from ripstop.journal.reads.outlines import Outlines, RunOutline, StepOutline
from ripstop.kernel.states import ENDED, SETTLED
from ripstop.redaction import redact
from ripstop_workers import events
from ripstop_workers.dashboard import wording
from ripstop_workers.dashboard.rows import Listed, Rows
from ripstop_workers.events import RunName

log = logging.getLogger("ripstop.flower")

T = TypeVar("T")

_PAUSE = 1.0
_NEWEST, _NEWEST_OPEN = 200, 1000  # runs of each app that get rows unasked; the second is for each open status
_OPEN_EVERY = 5  # rounds
_CHANGED, _OPEN, _ANY = 500, 500, 1000  # runs that a round takes from each queue
_STEPS_A_ROUND = 5000
_LAST_STEPS, _MOST_STEPS = 100, 500  # of one run: in a round, and when it is asked for
_LONGEST_WAIT = 3.0  # of a page, for the journal
_SILENT_AFTER = 5.0
_UNCLAIMED_ADVANCE = 3.0  # seconds, after which an advance that is still going has long been claimed


class _Wanted(NamedTuple):
    """The steps of a run that are to be read."""

    run: Listed
    issued: int
    since: int | None  # a position
    keys: list[str]


class Mirror:
    def __init__(self, rows: Rows, journal: Outlines) -> None:
        self.apps: list[str] = []
        self.other_apps: set[str] = set()  # that have rows, and are not in this journal
        self.lacks_heard_run = False  # the last new one that a bulletin named, so it may not be the workers' journal
        self._rows, self._journal = rows, journal
        self._reader = ThreadPoolExecutor(1, "ripstop-mirror")
        self._task: asyncio.Task[None] | None = None
        self._failure: type[Exception] | None = None
        self._asked_at = math.inf  # of the first read since the last answer

    @property
    def is_cut_off(self) -> bool:
        return self._failure is not None or time.monotonic() - self._asked_at > _SILENT_AFTER

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_correcting())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._reader.shutdown(wait=False, cancel_futures=True)

    async def _keep_correcting(self) -> None:
        for number in count():
            began = time.monotonic()
            try:
                await self.round(with_open=number % _OPEN_EVERY == 0 or self._failure is not None)
            except Exception as error:
                self._note(error)
            else:
                self._note(None)
            is_behind = len(self._rows.changed) > _CHANGED and not self._failure
            await asyncio.sleep(min(3 * (time.monotonic() - began), _PAUSE) if is_behind else _PAUSE)

    async def round(self, with_open: bool) -> None:
        rows = self._rows
        await self._list_apps()
        for app in self.apps:
            # With a small --max_tasks, these runs would only evict each other.
            found = await self._read(self._journal.newest, app, int(min(_NEWEST, rows.limit // _LAST_STEPS + 1)))
            if with_open:
                found |= await self._read(self._journal.newest_open, app, int(min(_NEWEST_OPEN, rows.limit // 20)))
            for id, status in found.items():
                if (run := rows.runs.get(name := RunName(app, id))) is None or run.status != status:
                    rows.changed[name] = None
        changed = list(islice(rows.changed, _CHANGED))
        await self._correct(dict.fromkeys([*changed, *_in_turn(rows.open, _OPEN), *_in_turn(rows.runs, _ANY)]))

    async def look_up(self, run: str, app: str | None = None, key: str | None = None) -> bool:
        """Correct or make one run's rows now, in any app unless one is given. False if the journal cannot say."""
        if self.is_cut_off:
            return False
        try:
            async with asyncio.timeout(_LONGEST_WAIT):
                if app not in self.apps:
                    await self._list_apps()
                names = [RunName(each, run) for each in self.apps if app in (None, each)]
                await self._correct(names, is_asked_for=True, key=key)
        except Exception as error:
            log.debug("Could not look up run %r: %s", run, redact(repr(error)))
            return False
        return True

    async def _list_apps(self) -> None:
        apps = await self._read(self._journal.apps)
        gone, self.apps = set(self.apps) - set(apps), apps  # renamed, so their runs come again under the new name
        self.other_apps -= set(apps)
        for name in [name for name in self._rows.runs if name.app in gone] if gone else ():
            await self._remove(name)

    async def _remove(self, name: RunName) -> None:
        run = self._rows.runs.get(name)
        for number, id in enumerate(list(run.rows) if run else ()):
            self._rows.remove(id)
            if number % 200 == 0:
                await asyncio.sleep(0)

    async def _correct(self, names: Iterable[RunName], is_asked_for: bool = False, key: str | None = None) -> None:
        rows, by_app, began = self._rows, defaultdict[str, list[str]](list), time.monotonic()
        for name in names:
            rows.changed.pop(name, None)
            by_app[name.app].append(name.run)
        self.other_apps |= by_app.keys() - set(self.apps)
        room, depth = _STEPS_A_ROUND, _MOST_STEPS if is_asked_for else _LAST_STEPS
        for app, ids in ((app, ids) for app, ids in by_app.items() if app in self.apps):
            outlines, wanted = await self._read(self._journal.runs, app, ids), []
            for number, id in enumerate(ids):
                if number % 20 == 0:
                    await asyncio.sleep(0)
                outline, name = outlines.get(id), RunName(app, id)
                if outline is None and name in rows.changed:  # it may have been started since
                    continue
                if (heard := rows.runs.get(name)) and heard.status and heard.outline is None:
                    self.lacks_heard_run = outline is None
                if outline is None:
                    await self._remove(name)
                    continue
                run = self._show_run(app, outline, began, is_asked_for)
                since = 0 if is_asked_for else run.issued if run.issued < outline.issued else None
                unsure = list(islice((it for row in run.unsure if (it := run.rows[row]) is not None), _MOST_STEPS))
                size = len(unsure) + (0 if since is None else min(outline.issued - since, depth))
                if size > room:
                    rows.changed[run.name] = None
                elif size or key:
                    room -= size
                    wanted.append(_Wanted(run, outline.issued, since, [*unsure, key] if key else unsure))
            if wanted:
                await self._correct_steps(app, wanted, depth, began)

    def _show_run(self, app: str, outline: RunOutline, began: float, is_asked_for: bool) -> Listed:
        rows = self._rows
        run = rows.listed(RunName(app, outline.id))
        if (old := run.outline) and (
            (old.created_at, old.retries) != (outline.created_at, outline.retries) or old.issued > outline.issued
        ):
            # The id was used again, a retry has renamed steps, or a restore has lost some: settled rows may be wrong.
            run.unsure, run.issued = dict.fromkeys(run.rows, 0.0) | run.unsure, 0
        is_open = outline.status not in ENDED
        # An open run is put again, so that its row is never the oldest, which is evicted.
        if (is_open or is_asked_for or outline != old or run.id in run.unsure) and run.unsure.get(run.id, 0) <= began:
            rows.put(run, run.id, None, wording.of_run(app, outline))
            run.unsure.pop(run.id, None)
            run.status = outline.status
        run.outline = outline
        for id, heard_at in [item for item in run.unsure.items() if item[0] != run.id and run.rows[item[0]] is None]:
            if rows.get(id).state == "STARTED":  # an advance, of which the journal keeps nothing
                if outline.is_advancing or began - heard_at < _UNCLAIMED_ADVANCE:
                    continue
                rows.put(run, id, None, wording.UNHEARD)
            del run.unsure[id]
        if is_open or run.unsure:
            rows.open[run.name] = None
        else:
            rows.open.pop(run.name, None)
        return run

    async def _correct_steps(self, app: str, wanted: list[_Wanted], depth: int, began: float) -> None:
        rows, found = self._rows, defaultdict[str, dict[str, StepOutline | None]](dict)
        since = [(each.run.name.run, each.since) for each in wanted if each.since is not None]
        keys = [(each.run.name.run, key) for each in wanted for key in each.keys]
        for each_step in await self._read(self._journal.steps, app, since, depth, keys):
            found[each_step.run_id][each_step.key] = each_step
        for run, issued, _, asked in wanted:
            for number, (key, step) in enumerate((dict.fromkeys(asked) | found[run.name.run]).items()):
                if number % 50 == 0:
                    await asyncio.sleep(0)
                if rows.runs.get(run.name) is not run:  # it was removed meanwhile
                    break
                if run.unsure.get(id := events.step_row_id(run.name, key), 0) > began:  # an event is newer
                    continue
                if step is None:
                    rows.remove(id)
                    continue
                rows.put(run, id, key, wording.of_step(app, step) | {"worker": self._worker_of(step, id)})
                run.unsure.pop(id, None)  # those that stay go last, so that a wide run has all of its read in turn
                if step.status not in SETTLED:
                    run.unsure[id] = 0.0
                    rows.open[run.name] = None
            run.issued = issued

    def _worker_of(self, step: StepOutline, id: str) -> Any:
        """It is not added to Flower's workers, which are those that it has heard."""
        shown = getattr(self._rows.get(id), "worker", None)
        if step.holder is None or (shown and not shown.hostname.startswith(events.hostname_of(""))):
            return shown  # only events have the name of the user's own Celery worker
        return self._rows.state.Worker(events.hostname_of(step.holder.rpartition("/")[0]))

    async def _read(self, read: Callable[..., T], *arguments: object) -> T:
        def timed() -> T:
            self._asked_at = min(self._asked_at, time.monotonic())
            answer = read(*arguments)
            self._asked_at = math.inf
            return answer

        return await asyncio.wrap_future(self._reader.submit(timed))

    def _note(self, error: Exception | None) -> None:
        """Log each change of cause, as when a database that was away turns out to need an upgrade."""
        before, self._failure = self._failure, None if error is None else type(error)
        if self._failure is before:
            return
        if error is None:
            log.warning("The journal is back.")
        else:
            cause = redact(str(error) if isinstance(error, RipstopError) else repr(error))
            log.warning("Flower cannot correct its rows from the journal. %s", cause)


def _in_turn(queue: OrderedDict[RunName, Any], count: int) -> list[RunName]:
    """The first few, which go to the back."""
    for name in (taken := list(islice(queue, count))):
        queue.move_to_end(name)
    return taken
