"""Web search, with the same results from every engine."""

import html
import json
import re
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Annotated, Any, Unpack
from urllib.parse import parse_qs

from pydantic import Field

from ripstop.base.credentials import Secret
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel.signatures import Arguments
from ripstop.tools.builtin.gateway import Gateway, GatewayOptions, Request, text_of
from ripstop.tools.builtin.options import choice, look_up
from ripstop.tools.failures import ToolError
from ripstop.tools.toolkit import Toolkit, tool

_Hit = dict[str, str]
_LONGEST_QUERY = 400  # Brave's limit, and the lowest


@dataclass(frozen=True, slots=True)
class _Engine:
    url: str
    auth: GatewayOptions | None = None
    count: str | None = None  # the parameter for the number of results
    results: tuple[str, ...] = ()  # the keys that lead to them


_ENGINES = {
    "duckduckgo": _Engine("https://html.duckduckgo.com/html/"),
    "brave": _Engine(
        "https://api.search.brave.com/res/v1/web/search",
        {"auth_header": "X-Subscription-Token", "headers": {"Accept": "application/json"}},
        "count",
        ("web", "results"),
    ),
    "serpapi": _Engine(
        "https://serpapi.com/search?engine=google", {"auth_query": "api_key"}, None, ("organic_results",)
    ),
    "google_search": _Engine("https://www.googleapis.com/customsearch/v1", {"auth_query": "key"}, "num", ("items",)),
}


class WebSearch(Toolkit):
    """One tool, called `name`. `url` replaces the engine's address, for a relay of your own."""

    def __init__(
        self,
        name: str = "web_search",
        engine: str = "duckduckgo",
        *,
        api_key: str | Secret | None = None,
        cx: str | Secret | None = None,
        url: str | None = None,
        **options: Unpack[GatewayOptions],
    ) -> None:
        engine = choice(engine, _ENGINES, f"engine= of {name}")
        self._engine, self._cx = _ENGINES[engine], cx
        if (api_key is None) != (self._engine.auth is None):
            fix = "needs api_key=" if api_key is None else 'takes no api_key=. Name its engine, as in engine="brave"'
            raise UsageError(f"{name} uses {engine}, which {fix}.")
        if (cx is None) == (engine == "google_search"):
            raise UsageError(f"cx= of {name} is the id of a search engine: google_search needs it, and no other does.")
        defaults: GatewayOptions = {"max_bytes": "2m"}
        if self._engine.auth and api_key is not None:
            defaults |= self._engine.auth
            defaults["auth_value"] = Secret.parse(api_key, f"api_key= of {name}")
        self._gateway, self._url = Gateway(name, defaults | options), url or self._engine.url
        super().__init__(name, self._gateway.longest_call, **self._gateway.rules)

    @tool("{}", "read")
    def search(self, query: str, count: Annotated[int, Field(ge=1, le=10)] = 5) -> list[_Hit]:
        """Search the web. Gives the title, URL and snippet of each result."""
        asked = [("q", query.strip())]
        asked += [(self._engine.count, str(count))] if self._engine.count else []
        asked += [("cx", look_up(self._cx))] if self._cx else []
        reply = self._gateway.send(Request("GET", self._gateway.parse(self._url, f"url= of {self.name}"), asked))
        hits = self._from_json(text_of(reply)) if self._engine.results else _from_page(reply.status, text_of(reply))
        web = [hit for hit in hits if hit["url"].startswith(("https://", "http://"))]
        return [{key: " ".join(text.split())[:2000] for key, text in hit.items()} for hit in web[:count]]

    def _refuse(self, method: str, arguments: Arguments) -> None:
        if not 0 < len(arguments["query"].strip()) <= _LONGEST_QUERY:
            raise InvalidValue(f"Write a query of 1 to {_LONGEST_QUERY} characters.")

    def _from_json(self, text: str) -> list[_Hit]:
        try:
            found = json.loads(text)
            for key in self._engine.results:
                found = found.get(key) or {}  # left out when nothing matches
            return [
                {
                    "title": _plain(each.get("title")),
                    "url": str(each.get("url") or each.get("link")),
                    "snippet": _plain(each.get("description") or each.get("snippet")),
                }
                for each in found
            ]
        except (ValueError, AttributeError, TypeError, RecursionError):
            raise ToolError(f"The engine of {self.name} answered with something other than results.") from None


def _plain(marked: Any) -> str:
    return html.unescape(re.sub(r"</?(strong|b)>", "", str(marked or "")))


def _from_page(status: int, page: str) -> list[_Hit]:
    (reader := _ResultsPage()).feed(page)
    if not reader.hits and (status != 200 or "no-results" not in page):  # a robot check is not an empty result
        raise ToolError('DuckDuckGo sent no results page. It limits programs: try later, or use engine="brave".')
    return [hit for hit in reader.hits if "duckduckgo.com/y.js" not in hit["url"]]  # advertisements


class _ResultsPage(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.hits: list[_Hit] = []
        self._field = self._tag = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        classes, link = (dict(attrs).get("class") or "").split(), dict(attrs).get("href") or ""
        if "result__a" in classes:
            target = parse_qs(link.partition("?")[2]).get("uddg", [link])[0]
            self.hits.append({"title": "", "url": target, "snippet": ""})
            self._field, self._tag = "title", tag
        elif "result__snippet" in classes and self.hits:
            self._field, self._tag = "snippet", tag

    def handle_endtag(self, tag: str) -> None:
        if tag == self._tag:
            self._field = ""

    def handle_data(self, data: str) -> None:
        if self._field:
            self.hits[-1][self._field] += data
