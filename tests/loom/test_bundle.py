"""Imports and prompt files are gathered into plain data, from which the script is made without the disk."""

import json
import pickle
import shutil

import pytest

from ripstop.loom.bundle import compile_bundle, read_bundle
from ripstop.loom.problems import InvalidScript
from tests.support.scripts import bundle_of


@pytest.fixture
def project(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / next(iter(files))

    return write


def problems(path):
    return compile_bundle(read_bundle(path)).problems


def test_a_bundle_is_json_and_needs_no_files(project, tmp_path):
    entry = project(
        {
            "app/main.loom": 'import "../lib/a.loom" import "../lib/b" import "loom/autonomy"\n'
            'agent A { prompt: "own" }',
            "lib/a.loom": 'import "b.loom" agent A { model: "replaced" } tool A { }',
            "lib/b.loom": "workflow Main { }  budget { calls: 1 }",
            "app/prompts/own.md": "Be brief.",
            "app/prompts/unused.md": "Left out.",
        }
    )
    bundle = json.loads(json.dumps(read_bundle(entry)))
    shutil.rmtree(tmp_path)
    script = compile_bundle(bundle)
    assert sorted(bundle["files"]) == ["../lib/a.loom", "../lib/b.loom", "main.loom", "prompts/own.md"]
    assert (script.problems, script.agents["A"].file, script.tools["A"].file) == ([], "main.loom", "../lib/a.loom")
    assert (script.prompts["own"].text, script.budget.options.get("calls").value) == ("Be brief.", 1)
    assert compile_bundle(dict(bundle)) is script


def test_prompts_have_versions_front_matter_and_a_folder(project, tmp_path):
    agents = 'agent A { prompt: "p" } agent B { prompt: "p@v2" } agent C { prompt: "p@v1" }'
    versions = {"words/p.md": "one", "words/p/v2.md": "two", "words/p/v10.md": "---\nx: y\n---\nten\n---\nmore\n"}
    entry = project({"main.loom": f'prompts: "words" {agents}', **versions, "other/p.md": "other"})
    found = compile_bundle(read_bundle(entry)).prompts
    assert {name: prompt.text for name, prompt in found.items()} == {
        "p": "ten\n---\nmore",
        "p@v2": "two",
        "p@v1": "one",
    }
    assert compile_bundle(read_bundle(entry, tmp_path / "other")).prompts["p"].text == "other"


def test_files_saved_on_windows_give_the_same_bundle(project):
    files = {"main.loom": 'agent A {\n prompt: "p" system: "a\nb"\n}', "prompts/p.md": "---\nx: y\n---\nc\nd"}
    plain = read_bundle(project(files))
    assert read_bundle(project({name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()})) == plain


def test_unsaved_text_stands_in_for_files(project, tmp_path):
    entry = project({"main.loom": "broken"})
    texts = {entry: 'import "new"', tmp_path / "new.loom": 'agent A { prompt: "p" }', tmp_path / "prompts/p.md": "Hi"}
    script = compile_bundle(read_bundle(entry, texts=texts))
    assert (script.problems, script.prompts["p"].text) == ([], "Hi")


@pytest.mark.parametrize(
    ("main", "others", "code", "says"),
    [
        ('import "a"', {"a.loom": 'import "main"'}, "import", "main.loom -> a.loom -> main.loom"),
        ('import "gone"', {}, "import", "gone.loom: no such file"),
        ('import "a"', {"a.loom/inner": ""}, "import", "not a file"),
        ('import "a"', {"a.loom": "agent A { }".encode("utf-16")}, "import", "Save it as UTF-8"),
        ('import "a"', {"a.loom": " " * 1_000_001}, "import", "the limit is 1,000,000"),
        ('import "/a.loom"', {}, "import", "a path from this file"),
        ('import "https://example.com/a.loom"', {}, "unsupported", "URL"),
        ('import "0"', {f"{n}.loom": f'import "{n + 1}"' for n in range(30)}, "limit", "20 deep"),
        ("".join(f'import "{n}"' for n in range(100)), {f"{n}.loom": "" for n in range(100)}, "limit", "100 files"),
        ("agent A { }\nagent A { }", {}, "duplicate", "`agent A` is already declared on line 1"),
        ("budget { }\nbudget { }", {}, "duplicate", "`budget` is already"),
        ('agent A { prompt: "triag" }', {"prompts/triage.md": ""}, "prompt", "Did you mean 'triage'?"),
        ('agent A { prompt: "p@v3" }', {"prompts/p/v2.md": ""}, "prompt", "no p/v3.md"),
        ('agent A { prompt: "p" }', {"prompts/p.md": "x" * 65537}, "prompt", "the limit is 65,536"),
        ('agent A { prompt: "../p" }', {"p.md": ""}, "prompt", "names a file"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_cannot_be_gathered_is_a_problem(project, main, others, code, says):
    (problem,) = problems(project({"main.loom": main, **others}))
    assert problem.code == code
    assert says in problem.message


def test_a_missing_entry_is_a_problem(tmp_path):
    assert [str(problem) for problem in problems(tmp_path / "gone.loom")] == [
        "gone.loom:1:1: error: Cannot read gone.loom: no such file or directory. [file]"
    ]


def test_the_error_carries_every_problem():
    error = InvalidScript(compile_bundle(bundle_of("# one\n# two")).problems)
    assert [problem.line for problem in pickle.loads(pickle.dumps(error)).problems] == [1, 2]


@pytest.mark.parametrize(
    "head",
    [
        "---\nNever refund more than 200.\n---",
        "---\nImportant: never refund more than 200.\n---",
        "---\n# Rules\n---",
        "---\n- Be brief.\n- Be kind.\n---",
        "---\nrole: judge\nNever refund more than 200.\n---",
        "---\n" + "[" * 5000 + "\n---",
        "---",
    ],
    ids=["sentence", "label", "heading", "list", "mixed", "deep", "one-rule"],
)
def test_a_prompt_that_opens_with_a_rule_keeps_its_text(project, head):
    path = project({"main.loom": 'agent A { prompt: "p" }', "prompts/p.md": f"{head}\nAnswer."})
    assert compile_bundle(read_bundle(path)).prompts["p"].text == f"{head}\nAnswer."


@pytest.mark.parametrize("head", ["", "Description: Judges\r\nvariables: [topic]\r\n"])
def test_front_matter_is_left_out(project, head):
    path = project({"main.loom": 'agent A { prompt: "p" }', "prompts/p.md": f"---\r\n{head}---\r\nAnswer."})
    assert compile_bundle(read_bundle(path)).prompts["p"].text == "Answer."


def test_a_suffix_may_be_in_any_case(project):
    files = {
        "main.LOOM": 'import "lib/a"  import "lib/b.loom"  import "lib/b.LOOM"',
        "lib/a.LOOM": 'agent A { prompt: "p" }',
        "lib/b.Loom": 'agent B { prompt: "q" }',
        "prompts/p.MD": "one",
        "prompts/q/v1.md": "old",
        "prompts/q/V2.Md": "two",
    }
    script = compile_bundle(read_bundle(project(files)))
    assert (script.problems, list(script.sources)) == ([], list(files)[:3])
    assert {id: prompt.text for id, prompt in script.prompts.items()} == {"p": "one", "q": "two"}
