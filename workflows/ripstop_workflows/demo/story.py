"""Runs the refund desk and says what happens. Every fact comes from the journal, the ledger or a process's exit."""

import json
import re
import signal
import time
from contextlib import closing, nullcontext
from http.client import HTTPConnection
from typing import Any

from ripstop import Client
from ripstop.client import Event
from ripstop.kernel.records import Kind
from ripstop.kernel.states import RunStatus, StepStatus
from ripstop.models.providers import describe
from ripstop.testing import ScriptedModel
from ripstop.testing.scripted_model import Message, Reply, call, say, tool_results
from ripstop_workflows import bank
from ripstop_workflows.demo.stage import PATIENCE, POLL, DemoFailed, Stage, set_stage

_LEASE = "2s"
_WORKER_SOURCE = "ripstop_workflows.demo.sabotage"
_UNDER_WAY = (RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.SLEEPING, RunStatus.PAUSED)
ORDER = "81"
COMPLAINT = f"Order {ORDER} came broken. Please refund it."


def tell(model: str | None = None) -> None:
    """Raises DemoFailed unless the run succeeds, despite a SIGKILL, with one payment in the ledger."""
    if model:
        describe(model)  # refuses an unknown provider or a missing key
    _say(
        f"The model is {model}."
        if model
        else "The model is scripted, behind the real LiteLLM. --model M uses a real one."
    )
    _say("Starting a refund desk in a temporary folder: two worker processes and a web hook ...")
    with (
        nullcontext() if model else ScriptedModel(clerk),
        set_stage({"RIPSTOP_MODEL": model or ScriptedModel.model, "RIPSTOP_LEASE": _LEASE}) as stage,
    ):
        story = Story(stage)
        story.follow()
        story.conclude()


def judge(payments: list[bank.Payment], *, asked: bool, killed: bool) -> None:
    """Raises DemoFailed unless a refund was asked for, its worker was killed, and the bank paid once."""
    if not asked and not payments:
        raise DemoFailed("The model never asked for a valid refund, so nothing was paid. Try a stronger model.")
    if len(payments) != 1:
        raise DemoFailed(f"The ledger should show 1 payment, and shows {_count(payments)}.")
    if not killed:
        raise DemoFailed("No worker died of SIGKILL, so no recovery was shown.")


class Story:
    """Starts the processes, then the run."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._workers = [stage.start("worker", _WORKER_SOURCE) for _ in range(2)]
        server = stage.start("serve", "--port", "0")
        self._token = stage.run("token", "create", "duty-manager", "--role", "manager")
        client = Client(stage.database_url)
        if not (address := re.search(r"http://([^/\s]+:\d+)", server.ready())):
            raise server.failure("gave no address")
        self._address = address[1]
        for worker in self._workers:
            worker.ready()
        self._run = client.start("ticket", {"text": COMPLAINT}, id=f"ticket-{ORDER}")
        self._began = time.monotonic()
        self._calls: dict[str | None, str] = {}  # by step
        self._reconciled: set[str | None] = set()
        self._killed = False

    def follow(self) -> None:
        """Narrate, and play the manager, until the run can go no further."""
        _say()
        self._narrate("customer", _quoted(COMPLAINT))
        cursor, deadline = None, time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            status, events = self._run.status(), list(self._run.events(cursor, follow=False))
            self._notice_deaths()
            for event in events:
                self._tell(event)
                cursor, deadline = event.cursor, time.monotonic() + PATIENCE
            if status not in _UNDER_WAY:
                return
            time.sleep(POLL)
        raise DemoFailed(f"Nothing has happened for {PATIENCE:.0f} s, and the run is still {self._run.status()}.")

    def conclude(self) -> None:
        """Show the timeline and the ledger, and judge the run by them."""
        info, payments = self._run.info(), bank.payments(self._stage.folder)
        if info.status == RunStatus.SUCCEEDED:
            self._narrate("agent", _quoted(info.result))
        _say(f"\n$ ripstop show {info.id}")
        self._stage.run("show", info.id, shown=True)
        _say(f"\nThe bank's ledger, which deduplicates nothing, shows {_count(payments)}.")
        for payment in payments:
            _say(f"  ${payment.amount} for order {payment.order_id}, reference {payment.reference}")
        if info.status != RunStatus.SUCCEEDED:
            raise DemoFailed(f"The run ended as {info.status}: {_quoted(info.error or self._run.needs())}")
        judge(payments, asked=any(step.name == "refund" for step in self._run.steps()), killed=self._killed)

    def _tell(self, event: Event) -> None:
        step, data = event.step, event.data
        match event.type, data.get("status"):
            case "step_issued", _:
                arguments = ", ".join(f"{name}={_quoted(value)}" for name, value in data["input"].items())
                self._calls[step] = f"{data['name']}({arguments})"
            case "approval_requested", _:
                self._narrate("paused", f"{self._calls[step]} waits for a manager.")
                self._approve(data["approval"])
            case "reconciled", _:
                self._reconciled.add(step)
            case "step_settled", StepStatus.FAILED:
                self._narrate("failed", f"{step}: {_quoted(data['error'])}")
            case "step_settled", StepStatus.SUCCEEDED if step in self._reconciled:
                worker = data["worker"]
                self._narrate("recovered", f"Worker {worker} took over, and found the payment by asking the bank.")
            case "step_settled", StepStatus.SUCCEEDED if data["kind"] in (Kind.STEP, Kind.TOOL):
                self._narrate("tool", f"{self._calls[step]} gave {_quoted(data['result'])}")

    def _approve(self, approval: str) -> None:
        path = f"/api/approvals/{approval}"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with closing(HTTPConnection(self._address, timeout=PATIENCE)) as connection:
            connection.request("POST", path, json.dumps({"decision": "approve"}), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise DemoFailed(f"The web hook answered {response.status}: {response.read().decode()}")
        self._narrate("approved", f"POST {path} to the web hook, with a manager's token: {response.status}")

    def _notice_deaths(self) -> None:
        for worker in [worker for worker in self._workers if worker.popen.poll() is not None]:
            self._workers.remove(worker)
            payments = bank.payments(self._stage.folder)
            if worker.popen.returncode != -signal.SIGKILL or self._killed or not payments:
                raise worker.failure(f"ended unexpectedly, with code {worker.popen.returncode}")
            self._killed = True
            refund = [step for step in self._run.steps() if step.name == "refund" and step.attempts][-1]
            self._narrate("SIGKILL", f"Worker process {worker.popen.pid} paid, and died of signal 9.")
            self._narrate("", f"The bank shows {_count(payments)}. In the journal, the refund is {refund.status}.")

    def _narrate(self, label: str, text: str) -> None:
        clock = f"{time.monotonic() - self._began:.1f}s" if label else ""
        _say(f"{clock:>6}  {label:<9}  {text}")


def _count(payments: list[bank.Payment]) -> str:
    return "1 payment" if len(payments) == 1 else f"{len(payments)} payments"


def _quoted(value: Any) -> str:
    """As JSON, so that a model's text cannot steer the terminal."""
    return json.dumps(value)


def _say(line: str = "") -> None:
    print(line, flush=True)


def clerk(messages: list[Message]) -> Reply:
    """The scripted model. It looks the order up, refunds what was paid, and reports what the refund says was sent."""
    results = [json.loads(result) for result in tool_results(messages)]
    if not results:
        return call("lookup_order", {"order_id": ORDER})
    if len(results) == 1:
        return call("refund", {"order_id": ORDER, "amount": results[0]["paid"]})
    order, payment = results
    return say(f"We are sorry about the {order['item']}, and have refunded ${payment['amount']}.")
