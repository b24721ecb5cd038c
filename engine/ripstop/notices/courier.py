"""Sends each channel's notices from the journal, on threads of their own so that no step waits for them."""

import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ripstop.base.durations import describe
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import outbox
from ripstop.journal.tables.outbox import DeliveryRow
from ripstop.kernel.states import RunStatus
from ripstop.notices import store
from ripstop.notices.messages import DECISIONS, Message, compose
from ripstop.notices.sending import THREAD_NAME, Channel, NotSent, configured
from ripstop.redaction import redact
from ripstop.runtime.worker import Worker

_HOUR = 3600.0
PAUSES = (5, 30, 120, 600, 1800, *(hours * _HOUR for hours in (1, 2, 5, 10, 14, 20, 24)))
_LOOK_EVERY = 0.25
_REGISTER_EVERY = _HOUR  # a channel lapses if no worker registers it
_LAST_CALL = 10.0  # seconds for which a stopping worker still sends what is due
_LONGEST_TRY = 120.0  # a receiver that drips its reply outlasts any timeout on one read
log = logging.getLogger("ripstop.notices")


def start_couriers(worker: Worker) -> None:
    """One for each channel. They send what is due as the worker stops, since no other worker may be running."""
    channels = configured(worker.settings)
    couriers = [Courier(worker.journal, channel, lambda: worker.sweeper.lockout.active) for channel in channels]
    worker.on_stop += [*(each.finish for each in couriers), *(each.join for each in couriers)]
    for courier in couriers:
        courier.start()


@dataclass(eq=False)
class _Try:
    delivery: DeliveryRow
    began_at: float = field(default_factory=time.monotonic)
    renewed_at: float = field(default_factory=time.monotonic)
    over: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)  # no renewal may follow its record


class Courier:
    """It claims nothing while `locked_out`, when this worker cannot read the journal's payloads."""

    def __init__(self, journal: Journal, channel: Channel, locked_out: Callable[[], bool]) -> None:
        self._journal, self._channel, self._locked_out = journal, channel, locked_out
        self._under_way: list[_Try] = []
        self._wake = threading.Event()
        self._stop_at: float | None = None
        self._thread = threading.Thread(target=self._work, name=THREAD_NAME, daemon=True)

    def start(self) -> None:
        """Once this returns, the journal keeps notices for the channel."""
        self._register()
        self._thread.start()

    def finish(self) -> None:
        """Send what is due, for a short time at most, then stop. The rest stays in the journal."""
        self._stop_at = time.monotonic() + _LAST_CALL
        self._wake.set()

    def join(self) -> None:
        if self._stop_at is not None and self._thread.is_alive():
            self._thread.join(max(self._stop_at - time.monotonic(), 0))

    def _work(self) -> None:
        while (stop_at := self._stop_at) is None or time.monotonic() < stop_at:
            self._wake.clear()
            try:
                self._turn()
                pause = _LOOK_EVERY
            except Exception as error:
                log.error("Could not look for notices to %s: %s", self._channel.name, redact(repr(error)))
                pause = 1.0
            if stop_at is not None and not self._under_way:
                return
            self._wake.wait(pause)

    def _turn(self) -> None:
        now = time.monotonic()
        self._under_way = [it for it in self._under_way if not it.over and now - it.began_at < _LONGEST_TRY]
        for it in self._under_way:
            with it.lock:
                if not it.over and now - it.renewed_at >= self._journal.settings.lease / 4:
                    it.renewed_at = now
                    store.renew(self._journal, it.delivery)
        if now - self._registered_at >= _REGISTER_EVERY:
            self._register()
        if (room := self._channel.at_once - len(self._under_way)) and not self._locked_out():
            for delivery in store.claim(self._journal, self._channel.name, room):
                self._under_way.append(it := _Try(delivery))
                threading.Thread(target=self._try, args=[it], name=f"{THREAD_NAME}-try", daemon=True).start()

    def _register(self) -> None:
        outbox.register_channel(self._journal, self._channel.name)
        self._registered_at = time.monotonic()

    def _try(self, it: _Try) -> None:
        try:
            message = self._message(it.delivery)
            failure = self._send(message) if message else None
            with it.lock:
                if message is None:
                    store.drop(self._journal, it.delivery)
                elif failure is None:
                    store.record(self._journal, it.delivery, "sent")
                else:
                    self._record_failure(it.delivery, failure)
                it.over = True
        except Exception as error:  # its lease runs out, and it is tried again
            log.error("Could not finish a notice of run %r: %s", it.delivery.run_id, redact(repr(error)))
        finally:
            it.over = True
            self._wake.set()

    def _message(self, delivery: DeliveryRow) -> Message | None:
        """Returns None if the notice is no longer true, or is not for this channel."""
        step = None
        if delivery.step is not None and (step := store.waiting_step(self._journal, delivery)) is None:
            return None
        reason = None
        if delivery.event == RunStatus.STUCK and not (reason := store.why_stuck(self._journal, delivery.run_id)):
            return None
        roles = [step.role, *filter(None, [step.escalated_to])] if step and delivery.event in DECISIONS else [None]
        told = roles[-1:] if delivery.event == "escalated" else roles
        if not any(self._channel.hears(delivery.event, role) for role in told):
            return None
        decider = f"link:{self._channel.name}" if any(map(self._channel.may_decide, roles)) else None
        return compose(self._journal.settings, delivery, step, decider, reason)

    def _send(self, message: Message) -> NotSent | None:
        try:
            self._channel.send(message)
        except NotSent as failure:
            return failure
        except Exception as error:  # its text may quote the address
            return NotSent(type(error).__name__)
        return None

    def _record_failure(self, delivery: DeliveryRow, failure: NotSent) -> None:
        reason = redact(str(failure))
        what = f"the {delivery.event} notice of run {delivery.run_id!r} to {delivery.channel}"
        if failure.final or delivery.tries > len(PAUSES):
            log.error("Gave up sending %s, at try %d: %s.", what, delivery.tries, reason)
            store.record(self._journal, delivery, "gave_up", reason)
            return
        pause = max(PAUSES[delivery.tries - 1] * random.uniform(1, 1.2), min(failure.retry_after, PAUSES[-1]))
        log.warning("Could not send %s: %s. A worker tries again in %s.", what, reason, describe(round(pause)))
        store.record(self._journal, delivery, "failed", reason, pause)
