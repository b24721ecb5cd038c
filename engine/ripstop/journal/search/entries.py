"""Makes a run's search entry. The index stores these, and a search makes them anew for runs that it is behind on."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ripstop.journal.db.transactions import Journal, Transaction, query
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
    SELECT id, workflow, tenant, user_id, status, created_at, indexed_revision, {REVISION} AS revision, %s
    FROM ripstop_runs WHERE id IN :ids"""
_PAYLOADS = {"inputs": "inputs", "next_inputs": "next_inputs", "error": "CASE WHEN status = 'failed' THEN error END"}
_STEPS = """
    SELECT run_id, business_key, name, kind, status, seq, superseded FROM ripstop_steps
    WHERE run_id IN :ids AND (business_key IS NOT NULL OR kind = 'tool' AND status = 'failed')"""


class Entry(NamedTuple):
    """A `SearchRow`, with the texts that its words come from, and the revisions of the run when it was read."""

    run_id: str
    tenant: str
    created_at: float
    failure: str | None
    failed_tool: str | None
    names: str
    texts: list[str]
    revision: float
    indexed_revision: float


class _Run(NamedTuple):
    row: RunRow
    revision: float


def sealer(cipher: LookupCipher | None) -> Callable[[str], str]:
    """What gives a phrase its stored form. Under encryption that is a keyed digest of each word."""
    if cipher is None:
        return lambda phrase: phrase
    seal = lru_cache(maxsize=None)(lambda word: _digest(cipher, f"word {word}"))
    return lambda phrase: " ".join(map(seal, phrase.split()))


def _digest(cipher: LookupCipher | None, plain: str) -> str:
    plain = plain.encode(errors="backslashreplace").decode()
    return hashlib.sha256((cipher.encrypt(plain) if cipher else plain).encode()).hexdigest()[:16]


def read(tx: Transaction, ids: list[str], *, inputs: bool, errors: bool) -> list[Entry]:
    """The entries of those runs that exist. Without `inputs` their texts are only the business keys."""
    payloads = ["inputs", "next_inputs"] * inputs + ["error"] * errors
    runs = _runs(tx, ids, payloads)  # first, so that what follows is no older than its revision
    labels, steps = defaultdict[str, list[str]](list), defaultdict[str, list[StepRow]](list)
    for label in tx.all(LabelRow, "SELECT run_id, name, value FROM ripstop_labels WHERE run_id IN :ids", ids=ids):
        labels[label.run_id].append(f"{label.name}={label.value}")
    for step in tx.all(StepRow, _STEPS, ids=ids):
        steps[step.run_id].append(step)
    entries = []
    for run, revision in runs:
        about = [run.id, run.workflow, *filter(None, [run.user_id]), *labels[run.id]]
        texts = [step.business_key for step in steps[run.id] if step.business_key]
        if inputs:
            texts += [*about, *_inputs(run.inputs), *_inputs(run.next_inputs)]
        names = text.fold("\n".join(about))
        failure, failed_tool = _failure(tx.lookups, run) if errors else None, _failed_tool(run, steps[run.id])
        revisions = revision, run.indexed_revision
        entries.append(Entry(run.id, run.tenant, run.created_at, failure, failed_tool, names, texts, *revisions))
    return entries


def in_batches(journal: Journal, ids: list[str], *, inputs: bool, errors: bool) -> Iterator[list[Entry]]:
    for start in range(0, len(ids), _BATCH):
        yield query(read)(journal, ids[start : start + _BATCH], inputs=inputs, errors=errors)


@query
def with_errors(tx: Transaction, ids: list[str]) -> list[RunRow]:
    """Without their inputs, and without an error that is damaged."""
    return [run.row for run in _runs(tx, ids, ["error"])]


def _runs(tx: Transaction, ids: list[str], payloads: list[str]) -> list[_Run]:
    columns = ", ".join(f"{sql if name in payloads else 'NULL'} AS {name}" for name, sql in _PAYLOADS.items())
    try:
        return tx.all(_Run, _RUNS % columns, ids=ids)
    except DamagedPayload:  # one damaged run must not stop every search
        if len(ids) == 1:
            return _runs(tx, ids, [])
        return _runs(tx, ids[: len(ids) // 2], payloads) + _runs(tx, ids[len(ids) // 2 :], payloads)


def _inputs(stored: str | None) -> list[str]:
    """Without the options that travel among them, such as a whole script."""
    if stored is None:
        return []
    try:
        inputs = codec.loads(stored)
        inputs.pop(OVERRIDES, None)
    except (ValueError, TypeError, AttributeError):  # it is damaged
        return [stored]
    return text.texts_in(inputs)


def _failure(cipher: LookupCipher | None, run: RunRow) -> str | None:
    if run.status != RunStatus.FAILED:
        return None
    return _digest(cipher, f"failure {run.workflow} {text.pattern_of(error_line(run.error) or '')}")


def _failed_tool(run: RunRow, steps: list[StepRow]) -> str | None:
    tools = (step for step in steps if step.kind == "tool" and step.superseded is None)
    failed = [(step.seq or 0, step.name) for step in tools if step.status == "failed"]
    return max(failed)[1] if failed and run.status == RunStatus.SUCCEEDED else None
