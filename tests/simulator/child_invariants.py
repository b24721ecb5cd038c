"""What the engine promises of child runs. That they end before their parent is in control_invariants.py."""

from ripstop.kernel import codec
from tests.simulator.invariants import at_the_end, ending_of


def _children(sim):
    """Each child, with its step in its parent."""
    steps = {(step.run_id, step.key): step for step in sim.steps}
    return [(run, steps[run.parent_id, run.parent_step]) for run in sim.runs if run.parent_id is not None]


@at_the_end
def a_parent_hears_how_its_child_ended(sim):
    for child, step in _children(sim):
        sim.seen[f"child_{ending_of(child)}"] += 1
        sim.seen["grandchild"] += child.depth > 1
        if child.status == "succeeded":
            heard = (step.status, step.result) == ("succeeded", child.result)
        elif child.status == "cancelled" and step.withdrawn:
            heard = step.status == "cancelled"
        else:
            error = codec.loads(step.error or "{}")
            told = error.get("type"), *map(error.get("details", {}).get, ("run", "status"))
            heard = step.status == "failed" and told == ("ChildFailed", child.id, child.status)
        if not heard:
            outcome = step.result or step.error
            yield f"{child.id} is {child.status} with {child.result}, and its step {step.status} with {outcome}"


@at_the_end
def a_child_is_stopped_only_with_cause(sim):
    """By a person, or by a parent that gave up on it. Only a parent that was terminated terminates it."""
    endings = {run.id: ending_of(run) for run in sim.runs}
    for child, step in _children(sim):
        by_parent = step.withdrawn and endings[child.id] in ("Cancelled", endings[child.parent_id])
        if child.status == "cancelled" and not (by_parent or child.id in sim.stopped):
            yield f"{child.id} is {endings[child.id]}, and its parent {endings[child.parent_id]}"


@at_the_end
def a_terminated_parent_leaves_no_child_running(sim):
    terminated = {run.id for run in sim.runs if ending_of(run) == "Terminated"}
    for child, _ in _children(sim):
        if child.parent_id in terminated and child.ended_at is None:
            yield f"{child.id} is {child.status}, though its parent was terminated"
