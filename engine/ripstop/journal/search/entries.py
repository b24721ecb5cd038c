"""Makes a run's search entry. The index stores these, and a search makes them anew for runs that it is behind on."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.encryption import lookups
from ripstop.journal.encryption.keyring import DamagedPayload, LookupCipher
from ripstop.journal.search import text
from ripstop.journal.tables import LabelRow, RunRow, StepRow
from ripstop.journal.tables.runs import REVISION
from ripstop.kernel import codec
from ripstop.kernel.records import error_line
from ripstop.kernel.states import RunStatus
from ripstop.kernel.workflows import OVERRIDES

_BATCH = 250
_RUNS = f"""
    SELECT id, workflow, tenant, user_id, status, created_at, {REVISION} AS revision, %s
    FROM ripstop_runs WHERE id IN :ids"""
_PAYLOADS = "inputs, next_inputs, CASE WHEN status = 'failed' THEN error END AS error"
_NO_PAYLOADS = "NULL AS inputs, NULL AS next_inputs, NULL AS error"
_STEPS = """
    SELECT run_id, business_key, name, kind, status, seq, superseded FROM ripstop_steps
    WHERE run_id IN :ids AND (business_key IS NOT NULL OR kind = 'tool' AND status = 'failed')"""


class Entry(NamedTuple):
    """A `SearchRow`, with the revision of the run that it was made from."""

    run_id: str
    tenant: str
    created_at: float
    failure: str | None
    failed_tool: str | None
    names: str
    words: str
    revision: float


class _Run(NamedTuple):
    row: RunRow
    revision: float


def spaced(phrases: Iterable[str]) -> str:
    """With a space at each end, so that a whole word is found as a part of the text."""
    return f" {' '.join(phrases)} "


def sealer(cipher: LookupCipher | None) -> Callable[[str], str]:
    """What gives a phrase its stored form. Under encryption that is a keyed digest of each word."""
    if cipher is None:
        return lambda phrase: phrase
    seal = lru_cache(maxsize=None)(lambda word: _digest(cipher, f"word {word}"))
    return lambda phrase: " ".join(map(seal, phrase.split()))


def _digest(cipher: LookupCipher | None, plain: str) -> str:
    plain = plain.encode(errors="backslashreplace").decode()
    return hashlib.sha256((cipher.encrypt(plain) if cipher else plain).encode()).hexdigest()[:16]


@query
def read(tx: Transaction, ids: list[str], *, to_store: bool = False) -> tuple[list[Entry], str]:
    """The entries of the runs that exist, and the fingerprint of the lookup key that they were made under.

    Under encryption, an entry `to_store` leaves out the inputs: equal digests would show which runs share a word.
    """
    runs = _runs(tx, ids)  # first, so that what follows is no older than its revision
    labels, steps = defaultdict[str, list[str]](list), defaultdict[str, list[StepRow]](list)
    for label in tx.all(LabelRow, "SELECT run_id, name, value FROM ripstop_labels WHERE run_id IN :ids", ids=ids):
        labels[label.run_id].append(f"{label.name}={label.value}")
    for step in tx.all(StepRow, _STEPS, ids=ids):
        steps[step.run_id].append(step)
    is_sealed = to_store and tx.lookups is not None
    seal, entries = sealer(tx.lookups if to_store else None), []
    for run, revision in runs:
        about = [*filter(None, [run.user_id]), *labels[run.id]]
        texts = [step.business_key for step in steps[run.id] if step.business_key]
        if not is_sealed:
            texts += [*about, *_inputs(run.inputs), *_inputs(run.next_inputs)]
        names, words = text.fold("\n".join([run.id, run.workflow, *about])), spaced(map(seal, text.phrases(texts)))
        failure, failed_tool = _failure(tx.lookups, run), _failed_tool(run, steps[run.id])
        entries.append(Entry(run.id, run.tenant, run.created_at, failure, failed_tool, names, words, revision))
    return entries, lookups.fingerprint(tx)


def in_batches(journal: Journal, ids: list[str]) -> Iterator[list[Entry]]:
    for start in range(0, len(ids), _BATCH):
        yield read(journal, ids[start : start + _BATCH])[0]


def _runs(tx: Transaction, ids: list[str]) -> list[_Run]:
    try:
        return tx.all(_Run, _RUNS % _PAYLOADS, ids=ids)
    except DamagedPayload:  # one damaged run must not stop every search
        if len(ids) == 1:
            return tx.all(_Run, _RUNS % _NO_PAYLOADS, ids=ids)
        return _runs(tx, ids[: len(ids) // 2]) + _runs(tx, ids[len(ids) // 2 :])


def _inputs(stored: str | None) -> Iterable[str]:
    """Without the options that travel among them, such as a whole script."""
    try:
        inputs = codec.loads(stored) or {}
        inputs.pop(OVERRIDES, None)
    except (ValueError, TypeError, AttributeError):  # it is damaged
        return [stored or ""]
    return text.texts_in(inputs)


def _failure(cipher: LookupCipher | None, run: RunRow) -> str | None:
    if run.status != RunStatus.FAILED:
        return None
    return _digest(cipher, f"failure {run.workflow} {text.pattern_of(error_line(run.error) or '')}")


def _failed_tool(run: RunRow, steps: list[StepRow]) -> str | None:
    tools = (step for step in steps if step.kind == "tool" and step.superseded is None)
    failed = [(step.seq or 0, step.name) for step in tools if step.status == "failed"]
    return max(failed)[1] if failed and run.status == RunStatus.SUCCEEDED else None
