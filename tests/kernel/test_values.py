import json
import random
from datetime import timedelta
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr

from ripstop import App, Approval, InvalidValue, UsageError
from ripstop.base.durations import seconds
from ripstop.kernel import codec
from ripstop.kernel.records import Start
from ripstop.kernel.shapes import Shape
from ripstop.kernel.values import fingerprints
from ripstop.settings import Settings


def test_any_string_survives_the_codec_as_valid_json():
    chance = random.Random(1)
    pieces = ["\\", "u", "d83d", "\ud83d", "\ude00", "\U0001f600", "\x00", '"', "\\ud800", "é", "\n"]
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=chance.randrange(8)))
        stored = codec.dumps({text: [text]})
        assert b"\x00" not in stored.encode() and json.loads(stored)
        assert codec.loads(stored) == {text: [text]}


def test_a_digest_ignores_only_key_order_and_how_a_number_is_written():
    assert codec.digest({"a": 500, "b": 1.0}) == codec.digest({"b": 1, "a": 500.0})
    assert len({codec.digest(value) for value in ("500", "500.00", "0500", 500, True, 1)}) == 6


def test_the_digest_of_format_1_never_changes():
    assert codec.loose_digest({"a": "500.00", "b": 1.0}) == "0cee5ad014b8e96c9ec02bacc6b03444"


class Tagged(BaseModel):
    tags: set[str]
    order_id: int = Field(alias="orderId")


def test_shapes_order_sets_and_keep_aliases_and_bytes():
    shape = Shape(tuple[Tagged, bytes])
    value = (Tagged(tags=set("dcba"), orderId=1), b"\xff")
    assert shape.dump(value) == [{"tags": list("abcd"), "orderId": 1}, "_w=="]
    assert shape.load(shape.dump(value)) == value


def test_a_secret_is_refused_rather_than_stored_or_masked():
    with pytest.raises(InvalidValue, match="secrets are never stored"):
        Shape(Any).dump({"password": [SecretStr("hunter2")]})


def command(function, *args, **kwargs):
    step = App().step(function)
    given = step.code.signature.name_arguments(args, kwargs)
    return step.command(step.code.signature.check(given), given, Start("r", "entropy", "{}", 0.0, 1000))


def test_defaults_are_stored_but_a_new_one_does_not_change_the_digest():
    def before(amount: Decimal): ...
    def after(amount: Decimal, /, *rest: int, currency: str = "EUR"): ...

    assert codec.loads(command(after, 5).input) == {"amount": "5", "rest": [], "currency": "EUR"}
    assert fingerprints.same(command(after, 5).digest, command(before, amount="5.00").digest)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry": 3}, "Did you mean 'retries'"),
        ({"effect": "write"}, '"read", "idempotent" or "once"'),
        ({"timeout": "soon"}, "timeout= of pay is 'soon'"),
        ({"key": "refund:{order}"}, "Did you mean 'order_id'"),
        ({"approval": Approval(when=lambda amout: True)}, "Did you mean 'amount'"),
        ({"key": "{order_id}", "approval": Approval(editable=["order_id"])}, "cannot be editable"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_declared(options, message):
    def pay(order_id: str, amount: int): ...

    with pytest.raises(UsageError, match=message):
        App().step(**options)(pay)


@pytest.mark.parametrize(
    ("written", "length"),
    [(1.5, 1.5), ("90", 90), (" 1H 30m ", 5400), ("3 days", 259200), ("1 hour and 5 mins", 3900), (timedelta(0), 0)],
)
def test_durations_as_people_write_them(written, length):
    assert seconds(written) == length


@pytest.mark.parametrize("written", ["", "1 month", "-1s", "1,5h", "1h30", float("nan"), True, None])
def test_unclear_durations_are_refused(written):
    with pytest.raises(InvalidValue, match="not a duration"):
        seconds(written)


def test_settings_take_usual_spellings_and_name_a_bad_one(monkeypatch):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", " postgres://shop:hunter2@db/shop\r\n")
    monkeypatch.setenv("RIPSTOP_MAX_PAYLOAD", "16 MiB")
    settings = Settings.load(lease="1m")
    assert (settings.database_url, settings.max_payload) == ("postgresql://shop:hunter2@db/shop", 16 << 20)
    assert settings.lease == 60 and "hunter2" not in repr(settings)

    monkeypatch.setenv("RIPSTOP_DATABASE_URL", "mysql://shop:hunter2@db/shop")
    with pytest.raises(UsageError, match=r"RIPSTOP_DATABASE_URL is 'mysql://\*\*\*'"):
        Settings.load()
