import json
from pathlib import Path

import pytest

from ripstop.errors import NotDone, UsageError
from ripstop.testing import approve, call
from ripstop.tools import OpenApi
from ripstop.tools.builtin.openapi_spec import parse
from tests.support.toolkits import gated

LOCAL = {"allow_http": True, "allow_private": "127.0.0.1"}
SPEC = """
openapi: 3.0.3
servers: [{url: "SITE/{version}", variables: {version: {default: v2}}}]
paths:
  /parts/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: getPart
      parameters:
        - {name: tags, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - {name: country, in: query, schema: {enum: [NO, SE]}}
        - {name: since, in: query, schema: {type: string, default: 2030-01-01}}
        - {name: X-Trace, in: header, schema: {type: string}}
        - {name: X-Key, in: header, required: true}
        - {name: Host, in: header}
    put:
      operationId: putPart
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Part"}}}}
  /charges:
    post: {requestBody: {content: {application/x-www-form-urlencoded: {schema: {type: object}}}}}
    put: {requestBody: {content: {multipart/form-data: {}}}}
components:
  parameters:
    Id: {name: id, in: path, schema: {type: string}}
  schemas:
    Part:
      type: object
      required: [id, price]
      properties:
        id: {type: string, readOnly: true}
        price: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true}
        parts: {type: array, items: {$ref: "#/components/schemas/Part"}}
"""


@pytest.fixture
def shop(site, monkeypatch):
    monkeypatch.setenv("SHOP", "k3y-of-shop")
    Path("shop.yaml").write_text(SPEC.replace("SITE", site.url), encoding="utf-8-sig", newline="\r\n")
    return OpenApi("shop", "shop.yaml", auth_header="X-Key", auth_value="env.SHOP", **LOCAL)


def test_operations_become_tools(shop):
    tools = {each["name"]: each for each in shop.discover()}
    effects = {name: each["effect"] for name, each in tools.items()}
    assert effects == {"getPart": "read", "putPart": "once", "post_charges": "once"}
    assert list(tools["getPart"]["parameters"]["properties"]) == ["id", "tags", "country", "since", "X-Trace"]
    assert gated(shop) == {"putPart", "post_charges"}
    assert gated(OpenApi("shop", "shop.yaml", unattended=True, **LOCAL)) == set()


def test_arguments_go_where_the_document_says(site, shop, use):
    use(shop, "getPart", id="a b?", tags=["x", "y"], country="NO", **{"X-Trace": "t1"})
    use(shop, "post_charges", body={"amount": 5, "metadata": {"order": "81"}})
    read, form = site.requests
    assert read.path == "/v2/parts/a%20b%3F?tags=x%2Cy&country=NO"
    assert (read.headers["x-trace"], read.headers["x-key"]) == ("t1", "k3y-of-shop")
    assert form.body == b"amount=5&metadata%5Border%5D=81"


def test_bad_arguments_are_not_sent(site, shop, use):
    for arguments in [
        *({"id": id} for id in ("..", "", "1/x", "%2e%2e", "1%2Fx")),
        {"id": "1", "X-Trace": "a\r\nB: c"},
    ]:
        with pytest.raises(NotDone):
            use(shop, "getPart", **arguments)
    with pytest.raises(NotDone, match=r"body\.parts\.0\.price"):
        use(shop, "putPart", id="1", body={"price": 1, "parts": [{"price": 0}]})
    assert site.requests == []


def test_an_agent_writes_a_cyclic_body_once_approved(site, shop, start):
    body = {"price": 1.5, "parts": [{"price": None, "parts": []}]}
    _, run = start(shop, call("putPart", {"id": "1", "body": body}), decisions={"putPart": approve(after="1h")})
    assert (run.status(), site.requests) == ("paused", [])
    assert (run.result(), json.loads(site.requests[0].body)) == ("Done.", body)


def test_a_served_document_gets_no_credentials_and_cannot_send_them_elsewhere(site, use, monkeypatch):
    monkeypatch.setenv("SHOP", "k3y-of-shop")
    options = {"auth_header": "X-Key", "auth_value": "env.SHOP", **LOCAL}
    site.replies = [(200, parse(SPEC.replace("SITE", "").encode()) | {"openapi": "3.1.0"}, {})]
    use(OpenApi("shop", f"{site.url}/openapi.json", **options), "getPart", id="1")
    assert [(each.path, each.headers["x-key"]) for each in site.requests] == [
        ("/openapi.json", None),
        ("/v2/parts/1", "k3y-of-shop"),
    ]
    site.replies = [(200, SPEC.replace("SITE", "https://other.test").encode(), {})]
    with pytest.raises(UsageError, match=r"other\.test.*base_url="):
        OpenApi("shop", f"{site.url}/openapi.yaml", **options).discover()


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (None, "No such file"),
        ("{oops", "neither JSON nor YAML"),
        ("swagger: '2.0'", "Swagger 2"),
        ("a: " + "[" * 500, "nested"),
        ("openapi: 3.1.0\npaths: &a [*a" + ", 1" * 500 + "]", "more than 1,000,000 values"),
        ("openapi: 3.1.0\npaths: {/a: {get: 1}}", "wrong shape"),
        ("openapi: 3.1.0\npaths: {/a: {$ref: 'https://other.test/a'}}", "outside itself"),
        ("openapi: 3.1.0\npaths: {/a: {$ref: '#/b'}}", "not in it"),
        ("openapi: 3.1.0\npaths: {/a: {$ref: '#/paths/~1a'}}", "only to itself"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_document_is_refused(network, text, why):
    source = OpenApi("shop", "shop.yaml", base_url="https://api.test")
    if text:
        Path("shop.yaml").write_text(text)
    with pytest.raises(UsageError, match=why):
        source.discover()
    assert network.lookups == []


def test_operations_that_share_a_name_each_reach_their_own_path(site, use):
    paths = {path: {"get": {"parameters": None}} for path in ("/pets", "/pets/", f"/{'a' * 70}x", f"/{'a' * 70}y")}
    Path("pets.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
    pets = OpenApi("pets", "pets.json", base_url=site.url, **LOCAL)
    for tool in pets.discover():
        use(pets, tool["name"])
    assert [request.path for request in site.requests] == list(paths)


def test_a_body_of_any_type_is_sent_as_json(site, use):
    paths = {"/pets": {"post": {"requestBody": {"content": {"*/*": {"schema": {"type": "object"}}}}}}}
    Path("pets.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
    use(OpenApi("pets", "pets.json", base_url=site.url, **LOCAL), "post_pets", body={"age": 2})
    [request] = site.requests
    assert (request.headers["content-type"], json.loads(request.body)) == ("application/json", {"age": 2})
