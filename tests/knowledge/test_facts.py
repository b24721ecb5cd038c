"""A document gives the facts that a person sees in it, and no others."""

import io
import random
import time

import docx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from ripstop.knowledge.chunks import split
from ripstop.knowledge.documents import read_document
from tests.knowledge.test_documents import pdf


@pytest.fixture
def parts(tmp_path):
    def parts(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(tmp_path / name)

    return parts


@pytest.fixture
def lines(parts):
    return lambda name, content: [line for part in parts(name, content) for line in part.text.split("\n") if line]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (",limit\nclerk,200\nowner,5000", ["clerk; limit: 200", "owner; limit: 5000"]),
        ("Limits,\n,Höhe\nclerk,200\nowner,5000", ["Limits", "clerk; Höhe: 200", "owner; Höhe: 5000"]),
        ("clerk,200\nowner,5000", ["clerk | 200", "owner | 5000"]),
        ("clerk,none\nowner,5000", ["clerk | none", "owner | 5000"]),
        ("clerk;Dana\nowner;Bo", ["clerk | Dana", "owner | Bo"]),
        ("name,Dana\nlimit,200\nage,30", ["name | Dana", "limit | 200", "age | 30"]),
        ("region,2029,2030\nnorth,,7", ["region | 2029 | 2030", "north |  | 7"]),
        ("Question,Answer\nWhen?,Soon", ["Question: When?; Answer: Soon"]),
        ("Ware|Netto|Brutto\nTee|1|2", ["Ware: Tee; Netto: 1; Brutto: 2"]),
        ("item,fee,fee\nTea,1,2", ["item: Tea; fee (column 2): 1; fee (column 3): 2"]),
        ("limit,fee\nclerk,200,1\nowner,5000,2", ["limit | fee", "clerk | 200 | 1", "owner | 5000 | 2"]),
        (
            "item,price\nTea,1\nJam,2,50\nOil,3",
            [
                "item: Tea; price: 1",
                "Jam | 2 | 50 (more cells than the header has: item | price)",
                "item: Oil; price: 3",
            ],
        ),
        ("role,limit\nclerk,200\n\nitem,price\nTea,1", ["role: clerk; limit: 200", "item: Tea; price: 1"]),
        ("role,limit\nclerk,200\n\nowner,5000", ["role: clerk; limit: 200", "role: owner; limit: 5000"]),
    ],
)
def test_a_cell_gets_a_label_only_from_what_is_plainly_a_header(lines, table, expected):
    assert lines("a.CSV", table) == expected


def test_a_first_row_that_may_be_a_header_begins_each_chunk_of_its_table(parts):
    chunks = split(parts("a.csv", "at,2030\nnorth,1\nsouth,2\nwest,3\n\nitem,price\nTea,1"), 22, 0)
    assert [chunk.text for chunk in chunks] == [
        *(f"at | 2030\n\n{row}" for row in ("north | 1", "south | 2", "west | 3")),
        "item: Tea; price: 1",
    ]
    assert split(parts("b.csv", "Q1,Q2\nin,out\n" + "1,2\n" * 9), 40, 0)[-1].text.startswith("Q1 | Q2\n\nin | out\n\n1")


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("$200<SUP><a>1</a></SUP>, 10<sup>6</sup>, CO<sub>2</sub><sup> </sup>", ["$200^(1), 10^(6), CO_(2)"]),
        ("<style>.c{vertical-align:super}</style>5<span class=c>2</span>", ["5^(2)"]),
        ("<math><msup><mn>10</mn><mn>6</mn></msup><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", ["10^(6)(1)/(2)"]),
        ("$<del>9</del><ins>5</ins><s>8</s><b style='text-decoration: line-through red'>7</b>", ["$5"]),
        ("<p hidden>Old <b>rule</b><p>New<ul><li hidden>a<ul><li>b</ul><li>c</ul>", ["New", "c"]),
        ("<div style='DISPLAY : None !important'><div>a</div>b</div>c<input hidden>d", ["cd"]),
        ("<i style='visibility:hidden'>a</i><template><p>b</template><dialog>c</dialog><p hidden=until-found>d", ["d"]),
        ("<p class='x old'>a<p id=b>b<p>c<style>/* { */ p.old, #b {display:none}</style>", ["c"]),
        ("<style>.t.on{display:block}.t{display:none}</style><p class=t>a<p class='t on'>b", ["b"]),
        ("<style>.n > p{display:none}</style><div class=n><p>a</p><div><p>b</div></div><p>c", ["b", "c"]),
        ("<style>@media print{p{display:none}} a:hover{display:none}</style><p>a<a>b</a>", ["ab"]),
        ("<ul><li>1</li>2</ul><button>3</button><button>4</button>", ["1", "2", "3 4"]),
        ("<table><tr><td><th>Fee<tr><td><p>Card</p><td>2<br>3</table>4", ["| Fee", "Card | 2 3", "4"]),
        (
            "<table><tr><td rowspan=2>EU<td colspan=2>free<tr hidden><td>x</table>"
            "<table><tr><td rowspan=2>US<td>1<tr><td hidden>x<td>2</table>",
            ["EU | free | free", "US | 1", "US | 2"],
        ),
        ("<table><td><h1>Fees</h1><table><td>a<td>1</table><td>Menu</table>", ["Fees", "a | 1", "Menu"]),
    ],
)
def test_a_page_is_read_as_it_is_shown(lines, page, expected):
    assert lines("a.HTML", page) == expected


def test_no_tangle_of_tags_loses_or_joins_words(lines):
    dice, tags = (
        random.Random(0),
        ["table", "tr", "td", "th", "tbody", "caption", "p", "div", "li", "ul", "h1", "b", "pre", "br", "button"],
    )
    for _ in range(500):
        words = [f"w{number}" for number in range(30)]
        page = "".join(f"<{dice.choice(['', '', '/'])}{dice.choice(tags)}> {word} " for word in words)
        assert set(" ".join(lines("a.html", page)).split()) - {"|"} == set(words), page


def test_a_deep_page_takes_linear_time(lines):
    began = time.process_time()
    assert lines("a.html", "<p><table><td>" + "<div>" * 20_000 + "</p></i>" * 1000 + "deep") == ["deep"]
    assert time.process_time() - began < 10


def test_markdown_that_opens_with_a_rule_or_with_settings_loses_nothing(parts):
    settings = "---\n# draft\ntitle: Fees\n---\nCards cost 2%."
    assert parts("a.MD", settings) == [(settings, "")]
    ruled = parts("a.md", "---\n# Fees\nCards cost 2%.\n\n---\n\nReturns\n=======\n30 days")
    assert [part.place for part in ruled] == ["", "Fees", "Returns"]


def test_markdown_comments_are_left_out_except_in_code(lines):
    text = "a <!-- old -->b\n<!--\n# Old\n-->\n`<!-- c -->`\n```\n<!-- d -->\n```\n<!-- e"
    assert lines("a.md", text) == ["a b", "`<!-- c -->`", "```", "<!-- d -->", "```", "<!-- e"]


def test_json_says_which_values_belong_together_and_which_are_empty(lines):
    assert lines("a.json", '{"rows": [["clerk", 200], ["owner", null]], "may": [], "x": {}, "y": ""}') == [
        *("rows[1]: clerk", "rows[1]: 200", "rows[2]: owner", "rows[2]: null"),
        *("may: []", "x: {}", 'y: ""'),
    ]


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def test_word_marks_superscripts_and_leaves_out_what_is_hidden_or_struck(lines):
    document = docx.Document()
    document.styles.add_style("Secret", WD_STYLE_TYPE.PARAGRAPH).font.hidden = True
    document.styles.add_style("Note", WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles["Secret"]
    paragraph = document.add_paragraph("$200")
    for text, format in [
        ("1", "superscript"),
        ("2", "superscript"),
        ("old", "hidden"),
        ("9", "strike"),
        (" CO", "bold"),
    ]:
        setattr(paragraph.add_run(text).font, format, True)
    paragraph.add_run("2").font.subscript = True
    paragraph._p.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:tab/><w:delText>gone</w:delText></w:r></w:del>"))
    paragraph.add_run(".")
    document.add_paragraph("Old rule", "Note").add_run("Shown").font.hidden = False
    assert lines("a.DOCX", saved(document)) == ["$200^(12) CO_(2).", "Shown"]


def test_merged_cells_in_word_stay_under_their_headers(lines):
    document = docx.Document()
    table = document.add_table(3, 3)
    table.cell(0, 0).merge(table.cell(1, 0)).text = "EU"
    table.cell(0, 1).merge(table.cell(0, 2)).text = "free"
    table.cell(1, 1).text, table.cell(1, 2).text, table.cell(2, 0).text = "1", "2", "gone"
    table.rows[2]._tr.get_or_add_trPr().append(parse_xml(f"<w:del {nsdecls('w')}/>"))
    assert lines("a.docx", saved(document)) == ["EU | free | free", "EU | 1 | 2"]


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [
        ("$200) Tj /F 8 Tf 4 Ts (1) Tj /F 12 Tf 0 Ts ( a day", ["$200^(1) a day"]),
        ("CO) Tj ET BT /F 8 Tf 34.4 197 Td (2) Tj ET BT /F 12 Tf 39.2 200 Td (.", ["CO_(2)."]),
        ("10) Tj /F 8 Tf 14.4 4 Td (6) Tj /F 12 Tf 4.8 -4 Td ( g", ["10^(6) g"]),
        ("Large) Tj /F 8 Tf ( small) Tj 0 -14 Td (Below", ["Large small", "Below"]),
    ],
)
def test_a_pdf_marks_small_text_off_the_line(lines, drawn, expected):
    assert lines("a.pdf", pdf(drawn)) == expected
