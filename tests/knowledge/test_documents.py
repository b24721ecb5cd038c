import io
import os
import random
import sys
import zipfile

import docx
import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from ripstop.errors import InvalidValue, UsageError
from ripstop.knowledge.chunks import split
from ripstop.knowledge.documents import Part, Unreadable, read_document


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(tmp_path / name)

    return read


def pdf(*pages, password=None):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Courier")}
    )
    for text in pages:
        page, content = writer.add_blank_page(300, 300), DecodedStreamObject()
        content.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F"): font})}
        )
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(file)
    return file.getvalue()


def test_text_is_read_as_windows_saves_it(read):
    assert read("NOTES.TXT", "\ufeffOne\r\n\x1b[32mtwo\0\x1b[0m\rcafe\u0301\r\n") == [("One\ntwo\ncafé", "")]


@pytest.mark.parametrize("suffix", ["txt", "md", "html", "json", "jsonl", "csv"])
def test_a_blank_file_has_no_parts(read, suffix):
    assert read(f"a.{suffix}", "") == read(f"b.{suffix}", " \r\n\r\n") == []


def test_markdown_is_placed_by_headings_outside_code(read):
    parts = read("a.md", "Intro\n# Policy\n\n## Refunds in C# ##\n```sh\n# comment\n```\n### Returns\n30 days")
    assert [part.place for part in parts] == ["", "Refunds in C#", "Returns"]
    assert parts[1].text.startswith("# Policy") and "# comment" in parts[1].text


def test_html_gives_what_a_reader_sees(read):
    page = """<head><title>Shop</title><style>p{}</style><script>if (a<b) alert("<p>x")</script></head><!-- no -->
    <H1>Re<b>funds</b></H1><p>Fish &amp;
    chips<p>Two<svg><svg></svg><title>icon</title></svg><h2>Fees</h2><table><tr><th>Kind<th>Fee<tr><td>Card<td>2</table>R&D"""
    assert read("a.htm", page) == [
        ("Shop\n\nRefunds\n\nFish & chips\n\nTwo", "Refunds"),
        ("Fees\n\nKind | Fee\nCard | 2\n\nR&D", "Fees"),
    ]
    assert read("deep.html", "<div>" * 5000 + "deep") == [("deep", "")]


@pytest.mark.parametrize(
    "table",
    [
        'item,price\nTea,"1,50"\nJam,"2,00"\n',
        "\ufeffitem;price\r\nTea;1,50\r\nJam;2,00\r\n;\r\n",
        "sep=;\nitem;price;\nTea;1,50;\nJam;2,00;",
        "item\tprice\nTea \t 1,50\nJam\t2,00\n",
        'item, price\nTea, "1,50"\nJam, "2,00"\n',
    ],
)
def test_each_row_repeats_the_header(read, table):
    assert read("a.csv", table) == [("item: Tea; price: 1,50", "row 2"), ("item: Jam; price: 2,00", "row 3")]


def test_odd_tables_lose_no_cell(read):
    titled = read("a.csv", "Prices;\n\nitem;price\nTea;1;dear\nJam;2\n")
    assert titled == [("Prices", "row 1"), ("item;price", "row 3"), ("Tea;1;dear", "row 4"), ("Jam;2", "row 5")]
    assert read("b.csv", "item,price\n") == [("item | price", "row 1")]


def test_json_values_keep_their_labels_and_spelling(read):
    assert read("a.json", '{"fee": {"usd": 12.50, "on": false, "x": null}, "tags": ["a", "b\\ud800"]}') == [
        ("fee.usd: 12.50\nfee.on: false\nfee.x: null\n\ntags: a\ntags: b", "")
    ]
    assert read("b.json", '[{"q": 0}, "two"]') == [("q: 0", "item 1"), ("two", "item 2")]
    assert read("c.jsonl", '{"q": 1}\r\n\r\n{"q": 2}\r\n') == [("q: 1", "line 1"), ("q: 2", "line 3")]


def test_a_pdf_is_placed_by_page(read):
    assert read("a.PDF", pdf("First", "", "Third", password="")) == [("First", "page 1"), ("Third", "page 3")]


def test_a_mended_pdf_logs_nothing(read, caplog):
    assert read("a.pdf", b"junk\n" + pdf("First")) == [("First", "page 1")] and not caplog.records


def test_word_keeps_tables_in_their_section(read):
    document, file = docx.Document(), io.BytesIO()
    document.add_heading("Fees")
    document.add_paragraph("By kind:")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["Card", "2%"], strict=True):
        cell.text = text
    document.add_heading("Returns", 2)
    document.add_paragraph("30 days")
    document.save(file)
    assert read("a.docx", file.getvalue()) == [
        ("Fees\n\nBy kind:\n\nCard | 2%", "Fees"),
        ("Returns\n\n30 days", "Returns"),
    ]


UNREADABLE = {
    "latin.txt": ("café".encode("cp1252"), "Save it as UTF-8"),
    "wide.csv": ("a,b".encode("utf-16"), "Save it as UTF-8"),
    "quote.csv": ('a,b\n"' + "x" * 200_000, "never closed"),
    "open.csv": ('a,b\n"x,1\ny,2', "row 2 is never closed"),
    "cut.json": ('{\n"a": ', "line 2"),
    "lines.json": ("{}\n{}", r"name it \.jsonl"),
    "cut.jsonl": ("{}\n{}\n{", "line 3"),
    "deep.json": ("[" * 200 + "]" * 200, "100 levels"),
    "deeper.json": ("[" * 100_000, "100 levels"),
    "scan.pdf": (pdf(""), "OCR"),
    "locked.pdf": (pdf("Secret", password="pw"), "encrypted"),
    "fake.pdf": ("words", "damaged"),
    "fake.docx": ("words", "damaged"),
    "locked.docx": (b"\xd0\xcf\x11\xe0", "encrypted"),
    "old.doc": ("words", r"\.docx"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_says_why(read, name):
    content, reason = UNREADABLE[name]
    with pytest.raises(Unreadable, match=reason):
        read(name, content)


def test_what_is_too_large_or_no_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(100_000_001)
    with zipfile.ZipFile(tmp_path / "bomb.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", bytes(50_000_001))
    os.mkfifo(tmp_path / "pipe.txt")
    for name, reason in {
        "huge.txt": "100 MB",
        "bomb.docx": "unpacks",
        "pipe.txt": "regular",
        "no.txt": "opened",
    }.items():
        with pytest.raises(Unreadable, match=reason):
            read_document(tmp_path / name)


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(UsageError, match=r"ripstop\[documents\]"):
        read("a.pdf", "words")


def test_chunks_end_at_paragraphs_and_then_sentences():
    part = Part("One two three four five.\n\nSix. Seven eight nine ten. Eleven twelve thirteen.", "page 1")
    assert [chunk.text for chunk in split([part], 40, 0)] == [
        "One two three four five.",
        "Six. Seven eight nine ten.",
        "Eleven twelve thirteen.",
    ]
    assert split([Part("Aa bb cc dd. Ee ff. Gg hh ii.", "p")], 22, 10) == [
        ("Aa bb cc dd. Ee ff.", "p"),
        ("Ee ff. Gg hh ii.", "p"),
    ]


def test_short_rows_share_a_chunk(read):
    chunks = split(read("a.csv", ",id\n,1\n,2\n,3\n,4"), 19, 5)
    assert chunks == [("id: 1\n\nid: 2\n\nid: 3", "rows 2-4"), ("id: 4", "row 5")]


def test_any_size_and_overlap_keep_all_the_text_in_few_chunks():
    dice = random.Random(0)
    for _ in range(300):
        # No sign comes twice, so a lost one shows.
        text = "".join(dice.choice([chr(0x4E00 + n)] * 6 + [" ", ". ", "\n\n", " " * 30]) for n in range(200))
        size, overlap = dice.choice([1, 2, 3, 7, 50, 5000]), dice.choice([0, 1, 6, 49, 10**6])
        chunks = [chunk.text for chunk in split([Part(text)], size, overlap)]
        assert all(0 < len(chunk) <= size for chunk in chunks) and len(chunks) <= 4 * len(text) / size + 1
        assert set("".join(chunks)) >= set(text) - {" ", "\n"}
    with pytest.raises(InvalidValue, match="size"):
        split([], 0, 0)
