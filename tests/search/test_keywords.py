import bm25s
import numpy as np
import pytest

from ripstop.search.bm25 import KeywordIndex
from ripstop.search.keywords import words
from ripstop.search.mixing import mix, top


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("refunding", "Refunds"),
        ("invoice", "listOpenInvoices"),
        ("server", "HTTPServer"),
        ("github", "GitHub"),
        ("status", "git_status"),
        ("cafe", "CAFÉ"),
        ("file", "\ufb01le"),
        ("возврат", "Возврат денег"),
        ("退款", "如何申请退款呢"),
        ("환불", "환불을 요청"),
        ("किताब", "यह किताब है"),
    ],
)
def test_a_word_is_found_however_it_is_written(query, text):
    other, wanted = KeywordIndex(["कब something else", text], words).scores(query)
    assert wanted > other == 0


def test_texts_and_queries_with_no_words_score_nothing():
    assert words("Could you, please?") == []
    assert KeywordIndex(["", "the"], words).scores("tea").tolist() == [0, 0]
    assert KeywordIndex(["tea", ""], words).scores("").tolist() == [0, 0]
    assert len(KeywordIndex([], words).scores("tea")) == 0


def test_scores_are_those_of_another_bm25_even_for_many_texts_and_repeats():
    texts = ["tea " * 300 + "milk", "", *["coffee"] * 2**16, "green tea"]
    (reference := bm25s.BM25(b=0.4)).index([text.split() for text in texts], show_progress=False)
    found = KeywordIndex(texts, str.split, b=0.4).scores("tea milk tea")
    np.testing.assert_allclose(found, reference.get_scores(["tea", "milk"]), rtol=1e-5)


def test_of_equal_scores_the_earlier_wins():
    assert top(np.array([1.0, 2, 1, 2, 1]), 3) == [1, 3, 0]
    assert top(np.array([1.0]), 9) == [0] and top(np.array([]), 1) == top(np.array([1.0]), 0) == []


def test_a_mix_ignores_a_side_that_tells_nothing():
    assert top(mix(np.zeros(3), np.array([0.1, 0.3, 0.2])), 3) == [1, 2, 0]
    assert top(mix(np.array([0, 0, 9.0]), np.full(3, 0.3)), 1) == [2]
