"""One concept has one flag in every command."""

import json
import re

import pytest

from ripstop import Client


def test_help_begins_with_five_commands_and_lists_each_once(inline):
    text = inline("--help").stdout
    listed = re.findall(r"^  ([a-z-]+)  ", text.partition("Start here:")[2], re.MULTILINE)
    assert listed[:5] == ["demo", "init", "run", "dev", "show"] and len(listed) == len(set(listed)) > 40
    assert "Did you mean 'approve'" in inline("aprove").stderr


def test_a_tenant_is_chosen_alike_everywhere(ripstop, inline):
    order = ("--input", "order=7", "--input", "amount=500")
    assert ripstop("run", "shop.py", "--id", "held", "--tenant", "acme", *order).returncode == 4
    inline("start", "other", "--id", "queued", "--tenant", "globex")

    def listed(*words):
        return json.loads(inline(*words, "--json").stdout)

    assert [run["id"] for run in listed("runs", "--tenant", "globex")] == ["queued"]
    assert [run["id"] for run in listed("runs", "--search", "HEL")] == ["held"]
    (approval,) = listed("approvals", "--tenant", "acme")
    assert (approval["kind"], approval["run"]) == ("approval", "held")
    assert listed("approvals", "--tenant", "globex") == listed("approvals", "--after", approval["id"]) == []
    assert "held" in inline("export").stdout and "held" not in inline("export", "--tenant", "globex").stdout
    assert '{status="queued"} 1' in inline("metrics", "--tenant", "globex").stdout
    assert '{status="queued"} 0' in inline("metrics", "--tenant", "acme").stdout
    assert listed("signal", "queued", "go") == {"new": True}
    assert listed("terminate", "queued")["status"] == "cancelled"

    for amount in ("1e999999", "1e-999999", "0e999999", "1" * 101):
        assert "limit of 100 digits" in inline("approve", approval["id"], "--edit", f"amount={amount}").stderr
    assert Client().approval(approval["id"]).open
    assert listed("approve", approval["id"], "--edit", "amount=1e99")["decision"]["edit"] == {"amount": "1E+99"}


@pytest.mark.parametrize("group", ["schedules", "sessions"])
def test_an_option_before_a_subcommand_is_not_ignored(inline, group):
    refused = inline(group, "--tenant", "acme", "list")
    assert refused.returncode == 2 and "after list" in refused.stderr
    assert inline(group, "--tenant", "acme", "--json").stdout == "[]\n"
