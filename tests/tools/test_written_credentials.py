"""A credential that is written out in a server's command or address is masked like one that is named."""

import pytest

from ripstop import redaction
from ripstop.tools.endpoint import Endpoint, filled_command

SECRET = "x9Kq-77Lm2pZ41"


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(redaction, "_registered", {})
    monkeypatch.setattr(redaction, "_registration", object())


@pytest.mark.parametrize(
    "arguments",
    [
        ["--api-key", SECRET],
        [f"--access-token={SECRET}"],
        ["-e", f"GITHUB_TOKEN={SECRET}"],
        ["--header", f"Authorization: Bearer {SECRET}"],
        [f"postgresql://shop:{SECRET}@db/shop"],
        [f"https://tools.example.com/mcp?api_key={SECRET}"],
    ],
)
def test_in_arguments(arguments):
    assert filled_command(["server", *arguments]) == ["server", *arguments]
    assert redaction.scrub(f'"refused {SECRET}"') == '"refused ***"'


def test_in_an_address():
    Endpoint("notes", f"https://shop:{SECRET}@tools.example.com", None).url()
    assert redaction.redact(f"refused {SECRET}") == "refused ***"


def test_other_arguments_stay_readable():
    words = ["server", "--no-auth", "Data/2024", "--token-file", "Keys/t1.txt", "--repository", "Shop2024/main"]
    assert redaction.redact(" ".join(filled_command(words))) == " ".join(words)
