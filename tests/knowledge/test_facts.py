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
from ripstop.knowledge.documents import Unreadable, read_document, styles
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
        ("Limits,\n,Fee (EUR)\nclerk,2\nowner,5", ["Limits", "clerk; Fee (EUR): 2", "owner; Fee (EUR): 5"]),
        ("clerk,200\nowner,5000", ["clerk | 200", "owner | 5000"]),
        ("clerk,none\nowner,5000", ["clerk | none", "owner | 5000"]),
        ("clerk;Dana\nowner;Bo", ["clerk | Dana", "owner | Bo"]),
        ("name,Dana\nlimit,200\nage,30", ["name | Dana", "limit | 200", "age | 30"]),
        ("region,2029,2030\nnorth,,7", ["region | 2029 | 2030", "north |  | 7"]),
        ("Question,Answer\nWhen?,Soon", ["Question: When?; Answer: Soon"]),
        ("Ware|Netto|Brutto\nTee|1|2", ["Ware | Netto | Brutto", "Tee | 1 | 2"]),
        ("item,fee,fee\nTea,1,2", ["item: Tea; fee (column 2): 1; fee (column 3): 2"]),
        ("limit,fee\nclerk,200,1\nowner,5000,2", ["limit,fee", "clerk,200,1", "owner,5000,2"]),
        (
            "item,price\nTea,1\nJam,2,50\nOil,3",
            [
                "item: Tea; price: 1",
                "Jam,2,50 (does not fit the header item,price)",
                "item: Oil; price: 3",
            ],
        ),
        ("role,limit\nclerk,200\n\nitem,price\nTea,1", ["role: clerk; limit: 200", "item: Tea; price: 1"]),
        ("role,limit\nclerk,200\n\nowner,5000", ["role: clerk; limit: 200", "owner | 5000"]),
        ("role,limit\r\r\nclerk,200\r\r\nowner,5", ["role: clerk; limit: 200", "role: owner; limit: 5"]),
        ("clerk,no limit\nmanager,200", ["clerk | no limit", "manager | 200"]),
        ("clerk,none,none\nmanager,200,5", ["clerk | none | none", "manager | 200 | 5"]),
        ("OrderID,unit_price,Colour\n7,2,red", ["OrderID: 7; unit_price: 2; Colour: red"]),
        ("name,email\nAna,a@x\n\nrole,limit\nclerk,200", ["name: Ana; email: a@x", "role: clerk; limit: 200"]),
        ("item,price\nTea,1\n,\nregion,2029\nnorth,2", ["item: Tea; price: 1", "region | 2029", "north | 2"]),
        ("item,price\nTea,1\nrole,limit\nclerk,200", ["item: Tea; price: 1", "role | limit", "clerk | 200"]),
        ("item,price\nTea,1\nitem,price\nJam,2", ["item: Tea; price: 1", "item: Jam; price: 2"]),
        ("limit\n1,200\n2,750", ["limit", "1,200", "2,750"]),
        ("$1,200\n$2,750", ["$1,200", "$2,750"]),
        ("Refund\nExchange", ["Refund", "Exchange"]),
        ("item,price,note\nTea,1,200,", ["item,price,note", "Tea,1,200,"]),
        ("item,price,fee\nTea,2", ["item,price,fee", "Tea,2"]),
        ('item\tnote\nNail\t"\nTube\t5"', ['item: Nail; note: "', 'item: Tube; note: 5"']),
        ('item\tnote\nNail\t"a\nb"', ["item: Nail; note: a b"]),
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
        ("<table><tr><th><h4>Plan</h4><th>Fee<tr><td><h5>Pro</h5><td>7</table>", ["Plan | Fee", "Pro | 7"]),
        ("<style>sup{vertical-align:baseline;position:relative;top:-.5em}</style>200<sup>1</sup>", ["200^(1)"]),
        ("$19<span style='vertical-align:top'>99</span>, 1<i style='opacity:0'>x</i>2", ["$19 99 , 1 2"]),
        ("<div style='visibility:hidden'>a<b style='visibility:visible'>b</b></div>", ["b"]),
        (
            "<style media='screen, print'>b{display:none}</style><style media=print>i{opacity:0}</style><b>a</b><i>b",
            ["b"],
        ),
        ("<template><style>p{display:none}</style></template><p>a<p style='/* ; */ display:none'>b", ["a"]),
        ("<style>body > table > tbody > tr + tr{display:none}</style><table><tr><td>a<tr><td>b</table>", ["a"]),
    ],
)
def test_a_page_is_read_as_it_is_shown(lines, page, expected):
    assert lines("a.HTML", page) == expected


@pytest.mark.parametrize("style", ["text-decoration:line-through", "visibility:hidden", "opacity:0"])
def test_a_cell_that_shows_no_text_keeps_its_place(lines, style):
    page = f"<table><tr><th>Plan<th>Old<th>Fee<tr><td>Pro<td rowspan=2 style='{style}'><b>9</b><td>7<tr><td>Max<td>8"
    assert lines("a.html", page) == ["Plan | Old | Fee", "Pro | | 7", "Max | | 8"]


@pytest.mark.parametrize(
    ("css", "shown"),
    [
        (".t{display:none} .t:first-child{display:block}", "a"),
        (".t{display:none} .t[data-on]{display:block}", "b"),
        (".t:not([data-on]){display:none}", "b"),
        (".t{display:none} .t:unheard-of{display:block}", "ab"),
        (".t:unheard-of, .t::after, .t::-x-thumb, .t:has(:hover), *|t[*|x]{display:none}", "ab"),
        (r".t{display:none} @media (min-width:40em){.md\:block{display:block}}", "b"),
        ("@media (max-width:40em){.t{display:none}} @supports (x:y){.t{display:none}}", "ab"),
        ("@media only screen{#a{display:none}} @media print{#a{display:block}}", "b"),
        ("@layer x{#a{display:none}}", "b"),
        (".t{display:block} @layer x{#a{display:none}}", "ab"),
        ("@layer x, y; @layer y{.t{display:none}} @layer x{#a{display:block}}", ""),
        ("@layer x{#a{display:none!important}} #a{display:block!important}", "b"),
        ("body{.t{display:none; &#a{display:block}}}", "a"),
        ("#a{content:'}';display:none}", "b"),
        (".t{opacity:0} #a{animation:in 1s forwards} @keyframes in{from{opacity:0}to{opacity:1}}", "a"),
        (".t{opacity:0} #a{transition:opacity 1s}", "a"),
        (".t{visibility:hidden} #a{animation-name:in}", "a"),
    ],
)
def test_css_leaves_text_out_only_if_it_surely_hides_it(lines, css, shown):
    assert lines("a.html", f"<style>{css}</style><p class=t id=a>a<p class='t md:block' data-on>b") == list(shown)


@pytest.mark.parametrize("rule", [".c{} td", "table .c{} > td", "td.c{}", ".absent{} td"])
def test_many_rules_and_many_cells_take_linear_time(lines, rule):
    css = "".join(rule.format(n) + "{vertical-align:top}" for n in range(4000))
    rows = "".join(f"<tr class=c{n}><td class=c{n}>x" for n in range(4000))
    began = time.process_time()
    assert lines("a.html", f"<style>{css}</style><table>{rows}") == ["x"] * 4000
    assert time.process_time() - began < 10


def test_a_selector_that_would_take_for_ever_is_refused(lines, monkeypatch):
    monkeypatch.setattr(styles, "SECONDS", 0.1)
    with pytest.raises(Unreadable, match="CSS takes too long"):
        lines("a.html", f"<style>[x] {'div ' * 20}p{{display:none}}</style>{'<div>' * 60}<p>a")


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


def run(content, format=""):
    return f"<w:r><w:rPr>{format}</w:rPr>{content if content.startswith('<') else f'<w:t>{content}</w:t>'}</w:r>"


def symbol(font, code):
    return run(f'<w:sym w:font="{font}" w:char="{code}"/>')


def term(tag, text):
    return f"<m:{tag}><m:r><m:t>{text}</m:t></m:r></m:{tag}>"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (run("200") + run("1", '<w:position w:val="8"/>'), "200^(1)"),
        (run("CO") + run("2", '<w:position w:val="-2pt"/>') + run(".", '<w:position w:val="0"/>'), "CO_(2)."),
        (symbol("Symbol", "F02D") + run("200") + symbol("Symbol", "00A3") + run("5"), "-200≤5"),
        (run("³5", '<w:rFonts w:ascii="Symbol"/>') + run("m\uf0b1", '<w:rFonts w:ascii="Symbol"/>'), "≥5μ±"),
        (run("1") + symbol("Wingdings", "F0E0") + run("2") + symbol("Arial", "2264"), "1[symbol]2≤"),
        (run("ü", '<w:rFonts w:ascii="Wingdings"/>') + run("£5", '<w:rFonts w:ascii="Arial"/>'), "[symbol]£5"),
        (f"<m:rad>{term('deg', 3)}{term('e', 8)}</m:rad>", "root(^(3)8)"),
        (f'<m:d><m:dPr><m:begChr m:val="["/></m:dPr>{term("e", 1)}{term("e", 2)}</m:d>', "[1|2)"),
        (f'<m:nary><m:naryPr><m:chr m:val="∑"/></m:naryPr>{term("sub", 1)}{term("e", 2)}</m:nary>', "∑_(1)2"),
    ],
)
def test_word_keeps_each_sign_and_joins_no_figures(lines, content, expected):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w', 'm')}>{content}</w:p>"))
    assert lines("a.docx", saved(document)) == [expected]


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
