import json
import sys
from pathlib import Path

import pytest

from ripstop import App, Budget
from ripstop.cli import main, timeline
from ripstop.testing import Harness
from tests.support import forked

SOURCE = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from ripstop import Budget
from tests.budgets.metered import Metered

agent = Metered()
app = agent.app

@app.workflow(budget=Budget(usd="0.10", on_limit="pause"))
async def main(ctx):
    await ctx.agent(agent, None)
    await ctx.child(agent.helper, {{"turns": 3}}, budget=Budget(calls=2))
"""


def test_a_run_out_of_budget_exits_3_and_shows_what_it_used(capsys):
    Path("spender.py").write_text(SOURCE)

    def run():
        command = [sys.executable, "-m", "ripstop", "run", "spender.py", "--id", "r"]
        return forked.run(command)

    def inline(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        assert not exit.value.code
        return capsys.readouterr().out

    paused = run()
    assert paused.returncode == 3, paused.stderr
    assert "has spent $0.10 of its $0.10" in paused.stderr and "--edit usd=VALUE" in paused.stderr
    (asked,) = json.loads(inline("approvals", "--json"))
    with pytest.raises(SystemExit, match="2"):
        main(["answer", asked["id"], "$1.000"])
    assert "Write 1000 or 1." in capsys.readouterr().err
    inline("answer", asked["id"], "$0,20")
    failed = run()
    assert (failed.returncode, "BudgetExceeded: The budget of child helper#1" in failed.stderr) == (3, True)
    shown = inline("show", "r")
    assert "used   100 tokens, $0.1000" in shown
    assert "used   2 model calls, 200 tokens, $0.2000" in shown
    assert "Children 2 model calls" in shown
    assert "share#" not in shown


def test_the_timeline_has_a_model_call_and_not_its_bound():
    app = App()
    clerk = app.agent("clerk", budget=Budget(calls=1))
    with Harness(app, model=["Hello"]) as harness:
        run = harness.start(clerk, {"prompt": "Hi"})
        shown = "".join(map(str, timeline.lines(run.info(), steps := run.steps(), [])))
    assert "bound" in [step.name for step in steps]
    assert "model#1" in shown and "bound#" not in shown
