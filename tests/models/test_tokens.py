import pytest

from ripstop.models.library import load_litellm
from ripstop.models.tokens import estimate, upper_bound

PROSE = "The customer says that order 81 came broken, and asks for the money back. " * 10


@pytest.mark.parametrize("text", [PROSE, "1 2 3 4", "q7Zx+/9k", "注文が壊れて届いた", "🧑‍🚀𓀀", "ﷺ" * 5, ""])
def test_the_bound_is_never_below_a_real_count(text):
    assert upper_bound(text) >= load_litellm().token_counter("gpt-4", text=text)
    assert upper_bound({"content": text}) > upper_bound(text) >= estimate(text)


def test_the_bound_is_the_bytes_and_the_estimate_is_near():
    assert (upper_bound("abc"), upper_bound("é"), upper_bound("\ud800"), upper_bound("ﷺ")) == (3, 2, 3, 33)
    assert 0.8 < estimate(PROSE) / load_litellm().token_counter("gpt-4", text=PROSE) < 1.3
