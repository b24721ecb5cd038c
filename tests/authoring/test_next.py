import json

BARE = '''\ufeffimport ripstop\r
app = ripstop.App()\r
@app.step\r
def pay(order_id: str, amount: int) -> None:\r
    """Pay."""\r
clerk = app.agent("clerk", tools=[pay])\r
'''


def lacks(ripstop):
    return json.loads(ripstop("next", "--json").stdout)["lacks"]


def test_the_gravest_comes_first(ripstop, write):
    write({"shop.py": BARE, "flows/a.loom": 'workflow Main {\n delegate "x" to Nobody -> v }'})
    found = lacks(ripstop)
    assert " ".join(lack["code"] for lack in found) == "error risk model budget reconcile key tests golden"
    assert (found[0]["file"], found[0]["line"]) == ("flows/a.loom", 2)
    assert (found[5]["file"], found[5]["line"]) == ("shop.py", 3)
    assert 'key="pay:{order_id}"' in found[5]["fix"]
    assert "1. flows/a.loom:2: " in ripstop("next").stdout


def test_an_empty_folder_needs_init(ripstop):
    assert [lack["fix"] for lack in lacks(ripstop)] == ["ripstop init ."]
    assert ripstop("next", "absent").returncode == 2


def test_a_test_with_no_crash_and_an_unloaded_env_file_are_noticed(ripstop, write):
    write({"shop.py": BARE, "tests/test_shop.py": "def test_it(): ...", ".env": "RIPSTOP_MODEL=x"})
    found = {lack["code"]: lack["fix"] for lack in lacks(ripstop)}
    assert "tests/test_shop.py" in found["crash_test"]
    assert ". ./.env" in found["model"]


def test_only_files_that_declare_something_are_sources(ripstop, write):
    write(
        {
            "shop/__init__.py": "",
            "shop/core.py": "from ripstop import App\napp = App()",
            "shop/flows.py": "from .core import app\n@app.workflow\nasync def go(ctx): ...",
            "wipe.py": "import ripstop\nraise SystemExit('ran')",
            "env/pyvenv.cfg": "",
            "env/other.py": BARE,
            "main.loom": 'import "part"',
            "part.loom": "workflow Main { return 1 }",
        }
    )
    found = json.loads(ripstop("next", "--json").stdout)
    assert found["sources"] == ["main.loom", "shop.core", "shop.flows"]
    assert [lack["code"] for lack in found["lacks"]] == ["tests"]


def test_python_that_cannot_be_imported_is_the_first_lack(ripstop, write):
    write({"shop.py": "import ripstop\ndef (", "main.loom": "workflow Main { run Pay() }"})
    errors = [lack["message"] for lack in lacks(ripstop) if lack["code"] == "error"]
    assert len(errors) == 1
    assert "shop.py, line 2" in errors[0]


def test_knowledge_that_is_missing_is_a_lack(ripstop, write):
    script = 'agent A { knowledge { path: "wiki" } } workflow Main { delegate "x" to A -> a }'
    write({"main.loom": script, "shop.py": "import ripstop\napp = ripstop.App()\napp.use(ripstop.Knowledge('docs'))"})
    assert [lack["message"].split()[5] for lack in lacks(ripstop) if lack["code"] == "knowledge"] == ["docs,", "wiki,"]
    write({"wiki/a.md": "a", "docs/b.md": "b"})
    assert "knowledge" not in [lack["code"] for lack in lacks(ripstop)]
