"""A worker's couriers, one for each channel of notices."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ripstop.journal.db.transactions import Journal

if TYPE_CHECKING:
    from ripstop.notices.courier import Courier

_LAST_CALL = 10.0  # seconds


class Couriers:
    """With no channel there is no thread, and no library is loaded."""

    def __init__(self) -> None:
        self._couriers: list[Courier] = []

    def start(self, journal: Journal, locked_out: Callable[[], bool]) -> None:
        if journal.settings.webhook_url or journal.settings.notify_urls:
            from ripstop.notices.courier import Courier
            from ripstop.notices.sending import configured

            self._couriers = [Courier(journal, channel, locked_out) for channel in configured(journal.settings)]
        for courier in self._couriers:
            courier.start()

    def stop(self) -> None:
        """Send what is due first, since no other worker may be running."""
        for courier in self._couriers:
            courier.finish(_LAST_CALL)
        for courier in self._couriers:
            courier.join()
