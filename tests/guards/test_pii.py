import json
import random

import pytest

from benchmarks.pii import ordinary_lines, score
from ripstop.guards import find_pii
from ripstop.guards.screening import StreamMask, describe, screen

MARKED = {
    "EMAIL": [
        "Write to <o'neil+tax@mail.example.co.uk>.",
        "'<josé@exämple.de>'",
        "请联系<li@example.cn>谢谢",
        "?to=<a%40b.io>&x",
    ],
    "CARD": [
        "Pay with <4111 1111 1111 1111> 12/29",
        "<4111 1111 1111 1111> 123",
        "in 2024 <4111-1111-1111-1111>.",
        "<3782 822463 10005>",
        "<4111\u00a01111\u00a01111\u00a01111>",
        "<4111\u200b111111111111>",
        "Ann,<5555555555554444>,12",
        "<4111111111111111> <5555555555554444>",
        "<4111 1111 1111 1111> <5555 5555 5555 4444>",
        "card number: <4111 1111 1111 1112>",
        "Please pay for my order. <4111111111111111>",
        "my card <501800000009>",
    ],
    "SSN": ["It is <078-05-1120>.", "SSN: <078051120>", "social security number <078 05 1120>"],
    "IP": [
        "from <203.0.113.9>:8080",
        "ping <8.8.8.8>",
        "<10.0.0.1>-<10.0.0.9>",
        "[<2001:db8::1>]:443",
        "ip:<2001:db8:0:0:1:0:0:1>.",
        "<::ffff:203.0.113.9>",
        "<fe80::1>%eth0",
    ],
    "PHONE": [
        "<(415) 555-2671 ext. 12>",
        "<415.555.2671x9>, <1-800-555-0199>",
        "<+44 20 7946 0958> 24 hours a day",
        "<+14155552671>",
        "<+33 (0)1 84 17 61 18>",
        "<+49 30 901820>",
        "<0044 20 7946 0958>",
        "<020 7946 0958>",
        "Tel. <555 0199> or <555 0198>",
        "Call me at <4155552671>.",
        "Call <555-0199> tomorrow",
        "<21 555 019> (mobile)\n<21 555 018> fax",
    ],
}
CASES = [(kind, text) for kind, texts in MARKED.items() for text in texts]


def unmarked(text):
    return text.replace("<", "").replace(">", "")


@pytest.mark.parametrize(("kind", "marked"), CASES)
def test_a_value_is_found_whole(kind, marked):
    text = unmarked(marked)
    expected = [(kind, part.partition(">")[0]) for part in marked.split("<")[1:]]
    assert [(span.kind, text[span.start : span.end]) for span in find_pii(text)] == expected


@pytest.mark.parametrize(
    "text",
    [
        "libc6:amd64 2.36.1.4-9, numpy==1.26.4.1, version 10.2.0.4, Chrome/120.0.0.0, 1.3.6.1.4.1",
        "git@github.com:a/b logo@2x.png react@18.2.0 getty@tty1.service",
        "items[1::2] std::abs 12:30:45 00:1a:2b:3c:4d:5e 127.0.0.1 ::1",
        "call finished request=16588721-1380-c9fd-b92c-aa5e56147c6e",
        "order 4111111111111111, 0.4111111111111111, 41111111-1111-1111-1111-111111111111",
        "Call me on 2024-03-05 about the 1 250 000 EUR, or text about 12 345 678 €",
        "Send a message to 675 2241 Forrest Road, ZIP 94103-1234, ISBN 978-0-306-40615-7",
    ],
)
def test_other_numbers_are_left_alone(text):
    assert screen(text) == (text, {})


def test_generated_logs_are_left_alone():
    assert [line for line in ordinary_lines(800) if find_pii(line)] == []


def test_precision_and_recall_on_the_public_set(shared):
    right, found, labelled = (counts.total() for counts in score(shared / "data" / "pii"))
    assert right / found >= 0.98
    assert right / labelled >= 0.90


@pytest.mark.parametrize("unit", ["1", "1.", "a@", "a.", "\\", "1 "])
def test_a_value_is_found_after_a_long_hostile_run(unit):
    assert screen(unit * 50_000 + " - bob@example.com")[1] == {"EMAIL": 1}


def test_keys_and_numbers_are_screened_and_keys_are_cues():
    value = {"a@x.com": 4111111111111111, "b@x.com": True, "homePhone": ["555 0199"], "id": 4155552671, "n": 1.5}
    masked, counts = screen(value)
    assert masked == {"[EMAIL]": "[CARD]", "[EMAIL] 2": True, "homePhone": ["[PHONE]"], "id": 4155552671, "n": 1.5}
    assert describe(counts) == "2 EMAIL, 1 CARD, 1 PHONE"
    assert screen(masked) == (masked, {})


def test_json_escapes_hide_nothing_and_stay_valid():
    text = "é\nbob@x.com\t4111111111111111\nzoë@x.com\u00a0078-05-1120"
    expected = "é\n[EMAIL]\t[CARD]\n[EMAIL]\u00a0[SSN]"
    assert json.loads(screen(json.dumps(text))[0]) == expected
    assert json.loads(json.loads(screen(json.dumps(json.dumps(text)))[0])) == expected


def test_a_stream_is_masked_as_its_whole_text_however_it_is_cut():
    dice, stream = random.Random(0), StreamMask()
    for _, marked in CASES:
        text = f"Here is what I found. {unmarked(marked)}\n" + "And so it goes on. " * dice.choice([0, 5])
        for longest in (1, 20):
            shown, rest = "", text
            while rest:
                size = dice.randint(1, longest)
                shown, rest = shown + stream.feed(rest[:size]), rest[size:]
            assert shown + stream.end() == screen(text)[0]


def test_a_stream_of_prose_holds_back_only_its_last_word():
    assert StreamMask().feed("Write to bo") == "Write to "


@pytest.mark.parametrize("mark", [" | ", ",", "\t", ";"])
def test_a_heading_is_a_cue_for_its_whole_column(mark):
    def table(*row):
        return "\r\n".join(map(mark.join, [("order_id", "name", "phone", "ssn"), *[row] * 20]))

    before = table("4155552671", f'"Lee{mark}Ann"', "4155552671", "078051120")
    after = table("4155552671", f'"Lee{mark}Ann"', "[PHONE]", "[SSN]")
    assert screen(before) == (after, {"PHONE": 20, "SSN": 20})


def test_the_columns_of_a_query_are_cues_for_its_rows():
    masked, _ = screen({"columns": ["id", "phone", "ssn"], "rows": [[4155552671, 4155552671, "078051120"]]})
    assert masked["rows"] == [[4155552671, "[PHONE]", "[SSN]"]]
