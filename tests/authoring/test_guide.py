import re
from pathlib import Path

import pytest
import yaml

from ripstop.cli.authoring.templating import GUIDE

TEXT = GUIDE.read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.DOTALL)


@pytest.mark.parametrize("script", blocks("loom"), ids=range(len(blocks("loom"))))
def test_a_loom_example_has_no_problem(ripstop, write, script):
    write({"main.loom": script, "steps.py": blocks("python")[0].partition("\nscripted =")[0]})
    assert ripstop("check", "main.loom", "steps.py", "--strict").stdout == "No problems.\n"


def test_the_commands_that_it_names_exist(ripstop):
    named = set(re.findall(r"`ripstop ([a-z-]+)", TEXT))
    assert len(named) > 5
    assert {name for name in named if ripstop(name, "--help").returncode} == set()


def test_the_skill_is_the_guide_with_front_matter(ripstop):
    assert ripstop("guide", "--install-skill", "skills").returncode == 0
    _, head, body = Path("skills/ripstop/SKILL.md").read_text().split("---\n", 2)
    assert yaml.safe_load(head)["name"] == "ripstop"
    assert 0 < len(yaml.safe_load(head)["description"]) <= 1024
    assert body.lstrip() == ripstop("guide").stdout


def test_an_edited_skill_is_replaced_only_by_force(ripstop, write):
    write({"skills/ripstop/SKILL.md": "mine"})
    assert "--force" in ripstop("guide", "--install-skill", "skills").stderr
    assert Path("skills/ripstop/SKILL.md").read_text() == "mine"
    assert ripstop("guide", "--install-skill", "skills/ripstop", "--force").returncode == 0
    assert TEXT in Path("skills/ripstop/SKILL.md").read_text()
