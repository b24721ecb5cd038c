import json
import shlex

from ripstop import App
from tests.cli.shop import HOSTILE
from tests.support.refunds import Refunds
from tests.support.runs import open_approvals


def test_a_key_is_shown_and_released_by_the_command_that_is_shown(inline):
    Refunds(app := App())
    client = app.client(tenant="a b")
    with app.worker():
        client.start("pay", {"order": f"8 1'{HOSTILE}"}, id="paid").result(30)
    (step,) = client.get("paid").steps()
    assert "key    refund:8 1'[bold]" in inline("show", "paid").stdout
    refused = inline("keys", "release", step.business_key)
    assert (refused.returncode, refused.stdout) == (1, "") and "name that tenant" in refused.stderr

    client.release_key(step.business_key, by="ops", comment=HOSTILE)
    with app.worker():
        client.start("pay", {"order": f"8 1'{HOSTILE}"}, id="anew").result(30)
    shown = inline("keys", "show", step.business_key, "--tenant", "a b").stdout
    assert "is done." in shown and "step refund#1 of run anew" in shown and 'Result    "re_2"' in shown
    assert 'by ops from step refund#1 of run paid: "[bold]x[/bold] :smile: \\u001b' in shown
    assert not {"\x1b", "\u202e", "\u200b", "\r"} & set(shown)

    command = shlex.split(shown.splitlines()[-1].partition("ripstop ")[2])
    assert "of run anew. The next call with it runs." in inline(*command).stdout
    assert inline(*command).returncode == 1
    key = json.loads(inline("keys", "show", step.business_key, "--tenant", "a b", "--json").stdout)
    assert (key["state"], [each["run"] for each in key["releases"]]) == ("free", ["paid", "anew"])


def test_a_key_tells_of_its_open_call_and_then_of_its_rejection(inline):
    Refunds(app := App())
    with app.worker():
        run = (client := app.client()).start("pay", {"amount": 500}, id="big")
        (approval,) = open_approvals(client, 1)
        shown = inline("keys", "show", "refund:81").stdout
        assert "is in use" in shown and "ripstop show big" in shown
        refused = inline("keys", "release", "refund:81")
        assert refused.returncode == 1 and "step refund#1 of run big" in refused.stderr
        client.reject(approval.id, by="manager", comment="Too much")
        run.wait(30)
    shown = inline("keys", "show", "refund:81").stdout
    assert "was rejected by manager: Too much" in shown and "held for a person" in shown
