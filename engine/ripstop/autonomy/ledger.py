"""One group's entries as a hash chain under a sealed head. Whatever is read is verified first."""

from collections.abc import Iterator
from hmac import compare_digest
from typing import Any

from ripstop.autonomy.protocol import Book, Entry
from ripstop.autonomy.records import Head
from ripstop.errors import Conflict
from ripstop.kernel import codec

_NEWEST, _SLICE, _LONGEST_PAGE = 20, 40, 500


class BrokenLedger(Conflict):
    """A ledger is not as ripstop left it."""


class Ledger:
    """Raises BrokenLedger unless the head's seal holds. With `afresh` it begins a new chain after whatever is there."""

    def __init__(self, book: Book, *, afresh: bool = False) -> None:
        self.book, newest = book, book.newest()
        if afresh or (book.head is None and not newest):
            self.head = _new_head(newest)
        elif book.head is None or not _same(book.head_seal, book.seal("head", book.head)):
            raise BrokenLedger("its rung and totals do not match their seal, or were sealed with another key")
        else:
            self.head = codec.loads(book.head)
        # Whole milliseconds, since a server may be set to give back only 15 digits of the time that is sealed.
        self._newest, self.now = newest, max(round(book.now, 3), self.head["at"])
        self._pages: dict[tuple[int, int], list[Entry]] = {}

    def check_ends(self) -> None:
        head = self.head
        if head["problem"]:
            raise BrokenLedger(head["problem"])
        if self._newest > head["last"]:
            raise BrokenLedger(f"entry {self._newest} was added")
        if self._newest < head["last"] >= head["first"]:
            raise BrokenLedger(f"its last entry, {head['last']}, is missing")

    def check_some(self) -> None:
        """Verify the newest entries and the next slice of the others. All get their turn, at a fixed cost a case."""
        head = self.head
        self._page(max(head["last"] - _NEWEST + 1, head["first"]), head["last"])
        start = head["verified"] if head["first"] <= head["verified"] <= head["last"] - _NEWEST else head["first"]
        self._page(start, min(start + _SLICE - 1, head["last"] - _NEWEST))
        head["verified"] = start + _SLICE

    def forward(self, first: int, last: int | None = None) -> Iterator[Entry]:
        first, last, size = max(first, self.head["first"]), min(last or self.head["last"], self.head["last"]), 2
        while first <= last:
            yield from self._page(first, min(first + size - 1, last))
            first, size = first + size, min(size * 4, _LONGEST_PAGE)

    def backward(self, first: int = 1, last: int | None = None) -> Iterator[Entry]:
        first, last, size = max(first, self.head["first"]), min(last or self.head["last"], self.head["last"]), 32
        while first <= last:
            yield from reversed(self._page(max(last - size + 1, first), last))
            last, size = last - size, min(size * 4, _LONGEST_PAGE)

    def about(self, case_id: str) -> list[Entry]:
        return [entry for number in self.book.find(case_id) for entry in self.forward(number, number)]

    def append(self, kind: str, facts: Any, case_id: str = "", run: str = "") -> None:
        head = self.head
        entry = Entry(head["last"] + 1, kind, case_id, run, self.now, codec.dumps(facts))
        head["tip"], head["last"], head["at"] = self._seal(head["tip"], entry), entry.number, entry.at
        self.book.append(entry := entry._replace(seal=head["tip"]))
        self._pages = {(entry.number, entry.number): [entry]}  # a reversal outdates the others

    def sealed_anew(self, entries: list[Entry]) -> list[Entry]:
        """Chain changed entries again, for the caller to store. They run to the last, and were read through this."""
        if not entries:
            return []
        first, head, sealed = entries[0].number, self.head, []
        seal = head["base"] if first == head["first"] else self._page(first - 1, first - 1)[0].seal
        for entry in entries:
            sealed.append(entry._replace(seal=(seal := self._seal(seal, entry))))
        head["tip"], self._pages = seal, {}
        return sealed

    def remove_through(self, entry: Entry) -> None:
        self.head["first"], self.head["base"] = entry.number + 1, entry.seal
        self.book.remove_before(entry.number + 1)

    def save(self) -> None:
        if (text := codec.dumps(self.head)) != self.book.head:
            self.book.save(text, self.book.seal("head", text))

    def _page(self, first: int, last: int) -> list[Entry]:
        if (first, last) not in self._pages:
            if len(self._pages) > 20:
                self._pages.clear()
            self._pages[first, last] = self._verified(first, last) if first <= last else []
        return self._pages[first, last]

    def _verified(self, first: int, last: int) -> list[Entry]:
        found = {entry.number: entry for entry in self.book.read(max(first - 1, self.head["first"]), last)}
        for number in range(max(first - 1, self.head["first"]), last + 1):
            if number not in found:
                raise BrokenLedger(f"entry {number} is missing or damaged")
        before = self.head["base"] if first == self.head["first"] else found[first - 1].seal
        for entry in (entries := [found[number] for number in range(first, last + 1)]):
            before = self._seal(before, entry)
            if not _same(entry.seal, before) or (entry.number == self.head["last"] and before != self.head["tip"]):
                raise BrokenLedger(f"entry {entry.number} was changed")
        return entries

    def _seal(self, before: str, entry: Entry) -> str:
        return self.book.seal(
            before, entry.number, entry.kind, entry.case_id, entry.run, f"{entry.at:.3f}", entry.facts
        )


def _same(stored: str | None, seal: str) -> bool:
    return compare_digest(str(stored).encode(), seal.encode())


def _new_head(last: int) -> Head:
    return Head(
        first=last + 1,
        base="",
        last=last,
        tip="",
        at=0.0,
        verified=0,
        problem=None,
        rules=None,
        rung="",
        agent=None,
        defined_at=0.0,
        since=last + 1,
        own_since=last + 1,
        former_rung=None,
        grants={},
        climb=None,
        quiet_until=0,
        tallies={},
    )
