"""What the engine promises of agents and sessions, checked against what the scripted model was sent and said.

That an agent pays once is `nothing_is_paid_twice`, in payment_invariants.py.
"""

import json
from collections import Counter, defaultdict
from itertools import chain
from types import SimpleNamespace

from ripstop.kernel import codec
from tests.simulator.agent_workloads import PAYING_TOOLS, refund
from tests.simulator.invariants import at_the_end, ending_of


@at_the_end
def an_agents_own_steps_fail_only_by_a_fault(sim):
    """The workloads expect StepFailed, which would otherwise hide a bug in one of these steps."""
    for step in sim.steps:
        if ":" in (step.handler or "") and step.status == "failed":
            sim.seen[f"{step.name}_{(error := codec.loads(step.error)['type'])}"] += 1
            if error not in ("ModelError", "WorkerLost", "Poisoned"):
                yield f"{step.run_id} {step.key} failed with {step.error}"


@at_the_end
def a_model_hears_the_true_result_of_each_call(sim):
    paying = [tool.name for tool in PAYING_TOOLS]
    for request in sim.provider.requests:
        messages = request.history + request.messages
        calls = {call["id"]: call["function"] for each in messages for call in each.get("tool_calls", ())}
        results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
        if list(calls) != list(results):
            yield f"{request.run} {request.key} has the calls {list(calls)}, and results for {list(results)}"
            continue
        for id, call in calls.items():
            sim.seen["repeat_not_made"] += "already made" in results[id]
            if call["name"] in paying and (told := results[id].splitlines()[-1]).isdigit():
                ref = json.loads(call["arguments"])["ref"]
                if int(told) not in [payment.amount for payment in sim.receiver.paid(ref)]:
                    yield f"{request.run} {request.key} is told of a payment of {told} that was never made"


@at_the_end
def an_agents_second_call_needs_approval(sim):
    """Of a tool with a rule and no key, in one conversation or session. A terminated turn is forgotten."""
    terminated = {run.id for run in sim.runs if ending_of(run) == "Terminated"}
    workflows = {run.id: run.workflow for run in sim.runs}
    called, calls = {(call.run, call.key) for call in sim.world.calls}, defaultdict(list)
    for step in sim.steps:
        if step.kind == "tool" and step.name == refund.name:
            in_session = workflows[step.run_id] == "turns" and step.run_id not in terminated
            calls["the session" if in_session else step.run_id].append((step.run_id, step.key))
    for place, steps in calls.items():
        sim.seen["second_call"] += len(steps) > 1
        alone = [step for step in steps if step in called and not sim.people.decisions[step]]
        if len(alone) > 1 and place not in terminated:
            yield f"in {place}, {alone} all ran without a person"


def _plain(messages):
    """A reply that only calls tools is sent with no content, and stored with None."""
    return [{name: value for name, value in message.items() if value is not None} for message in messages]


def _turns(sim):
    """The session's stored turns, oldest first."""
    turns = []
    for row in sim.database.rows("SELECT number, run, messages FROM ripstop_turns ORDER BY number"):
        messages = _plain(codec.loads(row.messages)["messages"])
        id = json.loads(messages[0]["content"])["id"]
        turns.append(SimpleNamespace(id=id, number=row.number, run=row.run, messages=messages))
    return turns


def _requests_in_session(sim):
    return [request for request in sim.provider.requests if "session" in request.task]


@at_the_end
def a_finished_turn_is_stored_once_and_whole(sim):
    turns = _turns(sim)
    yield from (f"turn {id} is stored {n} times" for id, n in Counter(turn.id for turn in turns).items() if n > 1)
    stored = {turn.id: turn.messages for turn in turns}
    results = [codec.loads(run.result) for run in sim.runs if run.workflow == "turns" and run.status == "succeeded"]
    answers = {answer for result in results for answer in result.values()}
    for request in _requests_in_session(sim):
        if request.reply and request.reply.get("content") in answers:
            sim.seen["turn"] += 1
            if (messages := stored.get(request.task["id"])) != _plain([*request.messages, request.reply]):
                yield f"{request.run} got {request.reply['content']!r}, and its turn is stored as {messages}"


@at_the_end
def a_turn_is_sent_every_turn_before_it(sim):
    """So no two turns were open at once. One that was not stored must still have seen whole turns, in order."""
    turns = _turns(sim)
    if (numbers := [turn.number for turn in turns]) != list(range(1, len(turns) + 1)):
        yield f"the turns are numbered {numbers}"
    places = {turn.id: place for place, turn in enumerate(turns)}
    for request in _requests_in_session(sim):
        sent = sum(message["role"] == "user" for message in request.history)
        before = turns[: places.get(request.task["id"], sent)]
        if _plain(request.history) != list(chain(*(turn.messages for turn in before))):
            yield f"{request.run} {request.key} was sent {sent} turns, which are not the {len(before)} before it"


@at_the_end
def a_turn_that_called_a_tool_is_kept(sim):
    stored = {turn.id: turn for turn in _turns(sim)}
    sim.seen["unfinished_turn"] += sum("Answer" not in turn.messages[-1]["content"] for turn in stored.values())
    runs = {run.id for run in sim.runs if run.workflow == "turns" and ending_of(run) != "Terminated"}
    for call in sim.world.calls:
        if call.run in runs and call.ref not in stored:  # a call's ref is the id of its turn
            yield f"{call.run} {call.key} was called, and the session does not have its turn"


@at_the_end
def only_a_terminated_run_leaves_its_turn_open(sim):
    endings = {run.id: ending_of(run) for run in sim.runs}
    for session in sim.database.rows("SELECT open_run FROM ripstop_sessions WHERE open_run IS NOT NULL"):
        if endings[session.open_run] != "Terminated":
            yield f"{session.open_run} is {endings[session.open_run]}, and still has the session"
