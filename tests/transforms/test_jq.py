import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripstop.errors import InvalidValue, UsageError
from ripstop.transforms import as_function, jq_pool


def test_a_function_is_kept_and_anything_else_refused():
    assert as_function(len, "input_jq") is len
    with pytest.raises(UsageError, match="input_jq is of type int"):
        as_function(3, "input_jq")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("\ufeff.id # kept whole\r\n", 2**70 + 1),
        (".amount", "10.50"),
        (".amount | tonumber * 2", 21),
        (".items[]", ["é\n", None]),
        (".items[0]", "é\n"),
        ("empty", None),
        ("{env}", {"env": "prod"}),
    ],
)
def test_what_a_filter_gives(source, expected):
    value = {"id": 2**70 + 1, "amount": "10.50", "items": ["é\n", None], "env": "prod"}
    assert as_function(source, "input_jq")(value) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (" ", "is empty"),
        (".a |", "syntax error.* line 1"),
        ("lenght", "lenght/0 is not defined"),
        ("env.HOME", "cannot read the environment"),
        ("$ENV", "cannot read the environment"),
        ('import "a" as $a; $a', "or files"),
        ('# first\ninclude "a"; .', "unexpected include"),
    ],
)
def test_a_bad_filter_is_refused_when_declared(source, cause):
    with pytest.raises(UsageError, match=f"output_jq .*{cause}"):
        as_function(source, "output_jq")


def test_the_child_has_no_environment():
    assert jq_pool.run("$ENV | tojson", "null") == "{}"


@pytest.mark.parametrize(
    ("source", "seconds", "cause"),
    [("until(false; .)", 0.2, "CPU time"), (". * 1000000000", 5, "memory"), ("repeat(. * 100000)", 5, "output|memory")],
)
def test_a_runaway_filter_is_stopped_and_the_next_one_works(monkeypatch, source, seconds, cause):
    runaway, fine = as_function(source, "input_jq"), as_function("length", "input_jq")
    monkeypatch.setattr(jq_pool, "CPU_SECONDS", seconds)
    with pytest.raises(InvalidValue, match=cause):
        runaway("x")
    assert fine("abc") == 3


@pytest.mark.parametrize("source", [". + 1", "tonumber", "fromjson", ".[]"])
def test_an_error_does_not_quote_the_data(source):
    with pytest.raises(InvalidValue, match="input_jq failed") as caught:
        as_function(source, "input_jq")("bob@x.com")
    assert "bob" not in str(caught.value)


def test_threads_and_forks_get_their_own_answers():
    same = as_function(".", "input_jq")
    if (child := os.fork()) == 0:
        try:
            os._exit(any(same(-number) != -number for number in range(50)))
        finally:
            os._exit(2)
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(same, range(100))) == list(range(100))
    assert os.waitpid(child, 0)[1] == 0
