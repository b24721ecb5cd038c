import sys

import pytest

from ripstop.errors import UsageError
from ripstop.tools import ToolIndex

TOOLS = {
    "get_weather": "Gives the forecast for a city.",
    "refundOrder": "Sends a customer's money back.",
    "listinvoices": "",
    "book_table": "Reserves a place in a restaurant.",
}


@pytest.mark.parametrize("strategy", ["keyword", "cosine", " Hybrid"])
def test_every_strategy_gives_k_names_best_first(strategy):
    index = ToolIndex(TOOLS, strategy, embedding="scripted")
    assert index.search("refund my orders", 1) == ["refundOrder"]
    assert [len(index.search(query, 3)) for query in ("zzz", "", "the", "\ud800", "city " * 100_000)] == [3] * 5
    assert sorted(index.search("city", 99)) == sorted(TOOLS)
    assert index.search("city", 0) == ToolIndex({}, strategy).search("city") == []
    assert ToolIndex({"one": "word " * 500_000}, strategy, embedding="scripted").search("x") == ["one"]


def test_keywords_need_no_model_and_match_parts_of_words(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    index = ToolIndex(TOOLS, "keyword")
    assert index.search("unpaid invoices", 1) == ["listinvoices"]
    assert index.search("a resturant", 1) == ["book_table"]


@pytest.mark.parametrize("strategy", ["keyword", "cosine", "hybrid"])
def test_an_example_leads_to_its_tool(strategy):
    index = ToolIndex(TOOLS, strategy, examples={"book_table": ["Dinner for two tonight"]}, embedding="scripted")
    assert index.search("dinner tonight", 1) == ["book_table"]


def test_a_match_gives_its_evidence():
    index = ToolIndex(TOOLS, "keyword")
    assert index.ranked("Get forecasts for cities", 1)[0].shared_words == ("forecasts", "cities")
    assert not any(match.related for match in index.ranked("Get me a giraffe"))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: ToolIndex(TOOLS, "hybird"), "Did you mean 'hybrid'"),
        (lambda: ToolIndex(["a"]), "Give tools as"),
        (lambda: ToolIndex({"a": 1}), "must be text"),
        (lambda: ToolIndex(TOOLS, examples={"book_tabel": ["x"]}), "Did you mean 'book_table'"),
        (lambda: ToolIndex(TOOLS, "keyword").search("x", -1), "k is -1"),
        (lambda: ToolIndex(TOOLS, "keyword").search(None), "A query is text"),
    ],
)
def test_a_wrong_call_names_its_cause(wrong, message):
    with pytest.raises(UsageError, match=message):
        wrong()
