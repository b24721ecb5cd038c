"""How well and how fast `find_pii` works: on labelled prose, on logs with no personal data, and on hostile text.

From the repository's root: python -m benchmarks.pii FOLDER [LOG ...]
FOLDER holds .jsonl files of {"text": ..., "spans": [{"kind": ..., "start": ..., "end": ...}]}.
"""

import argparse
import json
import random
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import phonenumbers

from ripstop.guards import Span, find_pii

HOSTILE = ("1", "1 ", "1.", "1-", "a@", "a.", ":", "a:1:", "\\", "(1)", "+1 ", "4111 ", "a@b.co ", "tel 1234567 ")


def score(folder: Path) -> tuple[Counter[str], Counter[str], Counter[str]]:
    """Spans by kind: those that match a label in kind, start and end, those found, and those labelled."""
    right, found, labelled = Counter[str](), Counter[str](), Counter[str]()
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            sample = json.loads(line)
            labels = {Span(span["kind"], span["start"], span["end"]) for span in sample["spans"]}
            spans = set(find_pii(sample["text"]))
            for counts, some in ((right, spans & labels), (found, spans), (labelled, labels)):
                counts.update(span.kind for span in some)
    return right, found, labelled


def ordinary_lines(count: int) -> Iterator[str]:
    """Generated log lines and JSON, full of numbers and with no personal data."""
    dice = random.Random(0)

    def digits(length: int) -> int:
        return dice.randrange(10 ** (length - 1), 10**length)

    for index in range(count):
        epoch = dice.uniform(1.2e9, 1.99e9)
        when, amount = datetime.fromtimestamp(epoch, UTC), dice.uniform(1, 1e8)
        some_id, order = uuid.UUID(int=dice.getrandbits(128)), digits(dice.randint(6, 19))
        version = ".".join(str(dice.randrange(top)) for top in (12, 30, 30, 200)[: dice.randint(3, 4)])
        yield (
            f"{when.isoformat()} INFO call finished request={some_id} took {digits(7)} ns",
            f"{when:%Y-%m-%d %H:%M:%S,%f} message {int(epoch * 1e3)} sent at {int(epoch)}, offset {digits(12)}",
            json.dumps({"order_id": order, "created": int(epoch), "amount": round(amount, 2), "version": version}),
            f"[{when:%d/%b/%Y:%H:%M:%S %z}] GET /orders/{order} 200 {digits(7)} Chrome/{digits(3)}.0.0.0",
            f"commit {dice.getrandbits(160):040x} built {when:%Y%m%d%H%M%S} as v{version} ({int(epoch * 1e9)})",
            f"Refund ${amount:,.2f} for order {digits(3)}-{digits(7)}-{digits(7)} on {when:%d.%m.%Y}, ORD-{order}",
            f"{epoch:.6f} {when:%m/%d/%Y %H:%M} balance +{amount:.2f} card charged {int(epoch * 1e6)}",
            f"upgraded libfoo to {version} in {digits(4)} ms, invoice {when:%Y}-{digits(6)}, trace {digits(19)}",
        )[index % 8]


def world_phones(sentence: str, style: int) -> float:
    """The share of libphonenumber's example numbers, a landline and a mobile for each region, that is found whole."""
    examples = [
        phonenumbers.format_number(number, style)
        for region in phonenumbers.SUPPORTED_REGIONS
        for kind in (phonenumbers.PhoneNumberType.FIXED_LINE, phonenumbers.PhoneNumberType.MOBILE)
        if (number := phonenumbers.example_number_for_type(region, kind))
    ]
    start = sentence.index("{}")
    found = [find_pii(sentence.format(phone)) == [Span("PHONE", start, start + len(phone))] for phone in examples]
    return sum(found) / len(found)


def _seconds(text: str) -> float:
    started = time.process_time()
    find_pii(text)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("logs", type=Path, nargs="*")
    options = parser.parse_args()
    right, found, labelled = score(options.folder)
    if not labelled:
        parser.error(f"{options.folder} has no .jsonl file with labelled spans.")
    for kind in sorted(labelled | found):
        print(f"{kind}: {right[kind]} right of {found[kind]} found and {labelled[kind]} labelled")
    print(f"precision {right.total() / max(found.total(), 1):.1%}, recall {right.total() / labelled.total():.1%}")
    for style in ("INTERNATIONAL", "NATIONAL"):
        for sentence in ("Call me on {} today.", "Here it is: {}."):
            share = world_phones(sentence, getattr(phonenumbers.PhoneNumberFormat, style))
            print(f"{style.lower()} phones in {sentence!r}: {share:.0%}")
    logs = {path.name: path.read_text(errors="replace") for path in options.logs}
    for name, text in {"generated": "\n".join(ordinary_lines(8000)), **logs}.items():
        lines, spans = len(text.splitlines()), find_pii(text)
        print(f"{name}: {len(spans)} spans in {lines:,} lines, {_seconds(text) / len(text) * 1e6:.1f} CPU s a MB")
    for unit in HOSTILE:
        short, long = (_seconds(unit * (size // len(unit))) for size in (10_000, 80_000))
        print(f"{unit!r} repeated: {short * 1e3:.0f} ms for 10 kB, {long * 1e3:.0f} ms for 80 kB")


if __name__ == "__main__":
    main()
