"""Passes the journal's news on to the broker."""

import math

from ripstop.journal.db.database import Database
from ripstop.journal.db.transactions import Journal
from ripstop.journal.records import News
from ripstop.runtime.dispatch import Broker
from ripstop.settings import Settings


def journal_with_broker(database: Database, settings: Settings, broker: Broker, *, patient: bool) -> Journal:
    """A `patient` journal waits out an outage of the database, however long."""

    def tell(news: News) -> None:
        for bulletin in news.bulletins:
            broker.announce(bulletin)
        if news.hints:
            (journal.keep_hints or broker.publish)(news.hints)

    journal = Journal(database, settings, tell, patience=math.inf if patient else 3.0)
    return journal
