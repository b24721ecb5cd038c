"""Shows in Flower the runs that it has had no event of: earlier ones, unserved ones and other processes'."""

import logging
import threading
from collections.abc import Mapping
from typing import Any

from ripstop.journal.db.apps import open_app
from ripstop.journal.lifecycle import due
from ripstop.journal.reads import views
from ripstop.kernel.states import RunStatus
from ripstop.runtime.publish import journal_with_broker
from ripstop.settings import Settings
from ripstop_workers import events
from ripstop_workers.brokers import broker_for

log = logging.getLogger("ripstop.broker")

_LOOK_EVERY = 1.0
_MOST_RUNS = 200


def mirror_runs(settings: Settings, rows: Mapping[str, Any], stopped: threading.Event) -> None:
    """Announce each of the newest runs that Flower's `rows` lack, or show with another status."""
    broker, app = broker_for(settings), settings.app_name
    while not stopped.wait(_LOOK_EVERY):
        try:
            journal = journal_with_broker(open_app(settings)[1], settings, broker, patient=False)
            runs = views.newest_bulletins(journal, _MOST_RUNS)
            if changed := [
                run for run in runs if _shown_status(rows.get(events.run_row_id(run.run, app))) != run.status
            ]:
                with_reason = {bulletin.run: bulletin for bulletin in due.waiting_bulletins(journal, _MOST_RUNS)}
                broker.emit(
                    [events.run_changed(broker.hostname, with_reason.get(run.run, run), app) for run in changed]
                )
        except Exception as error:
            log.debug("Could not read the newest runs: %r", error)


def _shown_status(row: Any) -> str | None:
    return None if row is None else (row.result or RunStatus.QUEUED).partition(":")[0]
