import errno
import os

import pytest

from ripstop import App, NotDone, UsageError
from ripstop.testing import Harness, approve, call, crash_everywhere, reject
from ripstop.tools import Files, Shell
from ripstop.tools.builtin.root_folder import RootFolder
from tests.support.toolkits import gated, use

EVERYTHING = {"mode": "readwrite", "overwrite": True, "delete": True}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/notes").mkdir(parents=True)
    (tmp_path / "root/notes/a.md").write_text("one")
    (tmp_path / "root-too").mkdir()
    (tmp_path / "root-too/a.md").write_text("outside")
    return tmp_path / "root"


@pytest.fixture
def files(root):
    return Files(root=root, **EVERYTHING)


def test_an_agent_creates_freely_and_destroys_only_with_approval(root, files):
    app = App()
    agent = app.agent("clerk", tools=[files, Shell(allow="cat", cwd=root, unattended=True)])
    show = {"program": "cat", "args": ["b.md"]}
    script = [
        call("files_write", {"path": "b.md", "content": "draft-one"}),
        call("shell", show),
        call("files_overwrite", {"path": "b.md", "content": "draft-two"}),
        call("shell", show),
        call("files_delete", {"path": "../root-too/a.md"}),
        call("files_delete", {"path": "b.md"}),
        "Done.",
    ]
    with Harness(
        app, model=script, decisions={"files_overwrite": approve(), "files_delete": reject("Keep")}
    ) as harness:
        assert harness.run(agent, {"prompt": "Tidy up."}) == "Done."
        seen = [each["content"] for each in harness.model_requests[-1]["messages"] if each["role"] == "tool"]
    assert "draft-one" in seen[1] and "draft-two" in seen[3]
    assert "outside the root" in seen[4] and "Keep" in seen[5]
    assert (root / "b.md").read_text() == "draft-two"


@pytest.mark.parametrize(("tool", "status"), [("files_write", "succeeded"), ("files_append", "in_doubt")])
def test_a_crash_repeats_a_write_but_never_an_append(root, files, tool, status):
    app, target, point = App(), root / "b.md", f"just after clerk#1/{tool}#1 ran"
    statuses = crash_everywhere(
        app,
        app.agent("clerk", tools=[files]),
        {"prompt": "Write."},
        model=[call(tool, {"path": "b.md", "content": "x"}), "Done."],
        reset=lambda: target.unlink(missing_ok=True),
        check=lambda run: target.read_text() == "x",
        only=point,
    )
    assert statuses[point] == status


def test_options_decide_what_is_offered(files):
    def offered(**options):
        return {tool["name"].removeprefix("files_") for tool in Files(root="/not/made", **options).discover()}

    assert offered() == {"read", "list", "stat", "exists"}
    assert offered(mode=" Write", overwrite="false") == {"exists", "write", "append", "mkdir"}
    assert offered(only="files_read, files_list") == {"read", "list"}
    assert offered(exclude="files_read, files_list") == offered() - {"read", "list"}
    assert gated(files) == {"files_overwrite", "files_copy_over", "files_delete"}
    assert all(each["description"].endswith("Invoices.") for each in Files(description="Invoices.").discover())


@pytest.mark.parametrize(
    "options", [{"mode": "rw"}, {"delete": True}, {"allow": ""}, {"max_bytes": "lots"}, {"hidden": "no"}, {"rot": "."}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Files(**options)


def test_everyday_work(root, files):
    use(files, "files_mkdir", path="empty")
    use(files, "files_copy", source="notes/a.md", path="new/deep/b.MD")
    use(files, "files_append", path="new/deep/b.MD", content="\r\ntwo")
    (root / "notes/a.md").chmod(0o600)
    use(files, "files_copy_over", source="new/deep/b.MD", path="notes/a.md")
    assert use(files, "files_read", path=str(root / "notes/a.md"))["content"] == "one\r\ntwo"
    assert (root / "notes/a.md").stat().st_mode & 0o777 == 0o600
    assert use(files, "files_stat", path="notes/a.md")["size"] == 8
    assert [use(files, "files_delete", path="empty/")["existed"] for _ in range(2)] == [True, False]
    assert [use(files, "files_exists", path=path) for path in ("notes", "empty", "no/x.md")] == [True, False, False]
    with pytest.raises(NotDone, match="not empty"):
        use(files, "files_delete", path="notes")
    with pytest.raises(NotDone, match="root cannot be deleted"):
        use(files, "files_delete", path="notes/..")


def test_a_failed_write_changes_nothing(root, files, monkeypatch):
    with pytest.raises(NotDone, match="use files_overwrite"):
        use(files, "files_write", path="notes/a.md", content="on")
    with pytest.raises(NotDone, match="past the limit of 262,144"):
        use(files, "files_overwrite", path="notes/a.md", content="é" * 140_000)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(NotDone, match="No space left"):
        use(files, "files_overwrite", path="notes/a.md", content="two")
    assert {each.name: each.read_text() for each in (root / "notes").iterdir()} == {"a.md": "one"}


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("../root-too/a.md", "outside"),
        ("{}/../root-too/a.md", "outside"),
        ("out/a.md", "outside"),
        ("out.md", "outside"),
        ("dangling.md", "outside"),
        (".git/a.md", "hidden"),
        ("env.md", "hidden"),
        ("run.py", "not an allowed file"),
        ("code.md", "not an allowed file"),
        ("a\0.md", "control character|NUL"),
        ("\ud800.md", "surrogate"),
        ("a" * 2000, "limit"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_every_tool_refuses_a_path(root, files, path, why):
    links = {"out": "../root-too", "out.md": "../root-too/a.md", "dangling.md": "../b.md", "env.md": ".env"}
    for name, target in (links | {"code.md": "run.py"}).items():
        (root / name).symlink_to(target)
    (root / "run.py").write_text("code")
    before, path = sorted(root.parent.rglob("*")), path.format(root)
    calls = [(tool, {"path": path}) for tool in ("read", "stat", "exists", "delete")]
    calls += [(tool, {"path": path, "content": "x"}) for tool in ("write", "append", "overwrite")]
    calls += [("copy", {"source": path, "path": "b.md"}), ("copy_over", {"source": "notes/a.md", "path": path})]
    for tool, arguments in calls:
        with pytest.raises(NotDone, match=why):
            use(files, f"files_{tool}", **arguments)
    assert sorted(root.parent.rglob("*")) == before


@pytest.mark.parametrize("swapped", ["notes", "notes/a.md"])
def test_a_link_swapped_in_after_the_check_is_not_followed(root, swapped):
    folder = RootFolder(root, ["*"], hidden=False)
    parts = folder.resolve("notes/a.md", file=True)
    (root / swapped).rename(root / "moved")
    (root / swapped).symlink_to(root.parent / swapped.replace("notes", "root-too"))
    for act in (folder.open, lambda at: folder.open(at, append=True), lambda at: folder.put(at, b"", replace=True)):
        with pytest.raises(OSError):
            act(parts)
    assert (root.parent / "root-too/a.md").read_text() == "outside"


def test_a_link_inside_is_read_through_and_deleted_alone(root, files):
    (root / "link.md").symlink_to("notes/a.md")
    assert use(files, "files_read", path="link.md")["content"] == "one"
    use(files, "files_delete", path="link.md")
    assert os.listdir(root) == ["notes"] and (root / "notes/a.md").exists()


def test_a_pipe_or_a_binary_file_is_refused(root, files):
    os.mkfifo(root / "pipe.txt")
    for tool, more in [("read", {}), ("append", {"content": "x"}), ("write", {"content": "x"})]:
        with pytest.raises(NotDone, match="not an ordinary file"):
            use(files, f"files_{tool}", path="pipe.txt", **more)
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        (root / "old.txt").write_text("café au lait", encoding)
        with pytest.raises(NotDone, match="UTF-8"):
            use(files, "files_read", path="old.txt")


def test_a_big_file_is_read_in_whole_characters(root):
    files, text = Files(root=root, max_bytes=7), "aé€😀" * 9
    (root / "big.txt").write_text(text, "utf-8-sig")
    read, offset = "", 0
    while offset is not None:
        page = use(files, "files_read", path="big.txt", offset=offset)
        read, offset = read + page["content"], page["next_offset"]
    assert read == text
    assert use(files, "files_read", path="big.txt", offset=-6)["content"] == "😀"


def test_a_listing_is_paged_and_shows_what_is_allowed(root):
    files, wanted = Files(root=root, allow="notes/**/*.csv, *.txt"), [f"{number:03}.csv" for number in range(205)]
    for name in [*wanted, ".secret.txt"]:
        (root / "notes" / name).touch()
    first = use(files, "files_list", path="notes")
    second = use(files, "files_list", path="notes", after=first["next_after"])
    assert [each["name"] for each in first["entries"] + second["entries"]] == wanted
    assert second["next_after"] is None
