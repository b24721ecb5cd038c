"""Keeps this process's credentials out of the text that it stores or shows."""

import os
import re

_SECRET_NAME = re.compile(r"(^|_)(KEY|KEYS|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD)($|_)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}@")
_QUERY_PASSWORD = re.compile(r"(\bpassword=)[^&\s'\"]+")
_SHORTEST_SECRET = 8  # shorter values would match ordinary words
MASK = "***"


def redact(text: str) -> str:
    """`text` without passwords in URLs and without the values of secret environment variables."""
    for name, value in list(os.environ.items()):
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, MASK)
    return _QUERY_PASSWORD.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}@", text))
