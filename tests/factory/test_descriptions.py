import pytest

from ripstop.factory import classifying
from ripstop.factory.needs import read


def changes(description):
    return {need.verb for need in read(description).needs} - {None}


@pytest.mark.parametrize(
    "description",
    [
        "Show recent commits",
        "List the changes and commits in the repository",
        "Lists branches and commits",
        "Show the commit history and commit messages",
        "Read files, but never write or delete them",
        "Never write, move or delete files. Read the log",
        "Without changing anything, show the diff",
        "Review the code without committing changes or creating branches",
        "Read my notes. Don\u2019t edit them!",
        "Read the files and change nothing",
        "Read the log. Writing files is not allowed",
        "A read-only agent that manages files",
        "Explain how to delete a branch",
        "Tell me who changed the file and when it was created",
        "Create an agent that reads the git log",
        "Read the log and write a short summary",
        "Read the log and update me on the project",
        "Show the last edit and last update",
        "Make sure the files exist",
    ],
)
def test_these_only_read(description):
    assert changes(description) == set()


@pytest.mark.parametrize(
    ("description", "verbs"),
    [
        ("Read and write files", {"write"}),
        ("READ/WRITE FILES", {"write"}),
        ("An agent that reads files and commits changes", {"commit"}),
        ("An assistant for creating directories", {"create"}),
        ("Stage and commit my changes", {"stage", "commit"}),
        ("It can edit files but must never delete them", {"edit"}),
        ("Do not move files. Please delete old branches", {"delete"}),
        ("Read the log and write a summary to a file", {"write"}),
        ("- show the status\r\n- create a branch\r\n", {"create"}),
    ],
)
def test_these_ask_for_changes(description, verbs):
    assert changes(description) == verbs


def test_what_is_ruled_out_is_no_need():
    reading = read("Read the git log and tell me the time in Tokyo, but never reset or move anything")
    assert [need.text for need in reading.needs] == ["read the git log", "tell me the time in tokyo"]
    assert reading.forbidden == {"reset", "move"}


@pytest.mark.parametrize(
    ("name", "description", "claims_to_read", "access"),
    [
        ("git_log", "Shows the commit logs", None, "read"),
        ("getOrder", "", None, "read"),
        ("weather", "Returns the forecast", None, "read"),
        ("frobnicate", "", None, "write"),
        ("frobnicate", "", True, "read"),
        ("get_ticket", "", False, "write"),
        ("get_or_create_user", "", None, "write"),
        ("query", "Run SQL", None, "write"),
        ("delete_file", "Shows a file", True, "delete"),
    ],
)
def test_what_a_tool_seems_to_do(name, description, claims_to_read, access):
    assert classifying.access(name, description, reads=claims_to_read, believed=False) == access
