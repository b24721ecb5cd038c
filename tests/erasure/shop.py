"""An app that is worked in the test's own thread, so a test decides what happens between any two statements."""

import time
from contextlib import ExitStack

from ripstop import App, Approval, StepFailed, current_step
from ripstop.errors import OutcomeUnknown
from ripstop.journal.db.transactions import Journal
from ripstop.journal.encryption.keyring import LOOKUP_MARK, MARK
from ripstop.journal.records import Hint
from ripstop.testing.inline_worker import JobQueue, inline_worker
from tests.upkeep.test_encryption import stored_rows

ANA, BO = "ana@example.com", "bo@example.com"


class Shop(ExitStack):
    def __init__(self, url, *keys):
        super().__init__()
        self.url, self.sent, self.identities, self.faults = url, [], [], []
        self.app = app = App(url, encryption_keys=keys, in_flight="0s")
        self._queue, self._worker = JobQueue(), None

        @app.step(key="welcome:{email}", approval=Approval(when=lambda note: note == "ask", editable=["note"]))
        def welcome(email: str, note: str = "") -> str:
            self.identities.append(current_step().idempotency_key)
            if self.faults:
                raise self.faults.pop()(f"No word on {email}")
            self.sent.append(email)
            return f"Sent to {email}"

        @app.workflow
        async def join(ctx, email: str, note: str = "", fail: bool = False) -> str:
            try:
                sent = await ctx.step(welcome, email, note)
            except StepFailed as error:
                return f"{error.type}, happened={error.happened}"
            if fail:
                raise ValueError(sent)
            return sent

        @app.workflow
        async def drive(ctx, number: int, wait: bool = False) -> int:
            """Its own inputs and result name nobody."""
            sent = await ctx.child(join, {"email": [ANA, BO][number]})
            if wait:
                await ctx.receive("go")
            return len(sent)

        self.welcome, self.client, self.unknown = welcome, app.client(), OutcomeUnknown
        self.journal = self.client._connection.journal

    def start(self, workflow, id=None, *, user=None, labels=None, client=None, **inputs):
        run = (client or self.client).start(workflow, inputs, id=id, user=user, labels=labels)
        self.work(run)
        return run

    def work(self, run):
        if self._worker is None:
            journal = Journal(self.journal.database, self.journal.settings, lambda it: self._queue.publish(it.hints))
            self._worker = inline_worker(self.app.registry, journal, self._queue, time.monotonic)
            self.callback(self._worker.stop)
        self._queue.publish([Hint(run.id, None, "workflow", run.info().workflow, "default")])
        while self._queue.jobs:
            while self._queue.jobs:
                if successor := self._worker.work(self._queue.jobs.popleft()).successor:
                    self._queue.deliver(successor)
            self._worker.sweeper.sweep()

    def places(self, text):
        """Each column of each table that has the text, as it is stored or once it is decrypted."""
        with self.journal.database.connection() as connection:
            lookups = self.journal._transaction_on(connection.cursor(), writes=False).lookups

        def plain(value):
            if isinstance(value, str) and value.startswith((MARK, LOOKUP_MARK)):
                return (self.journal.keyring if value.startswith(MARK) else lookups).decrypt(value)
            return str(value)

        return {
            f"{table.removeprefix('ripstop_')}.{column}"
            for table, rows in stored_rows(self.url).items()
            for row in rows
            for column, value in row.items()
            if text.lower() in plain(value).lower()
        }
