"""A schedule and a pruner, which run beside everything else in some seeds, and what they promise."""

from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import pairwise

from ripstop.errors import NotFound
from ripstop.journal import pruning
from tests.simulator.invariants import at_the_end
from tests.simulator.scheduler import Process

SCHEDULE = "ticking"


def begin(sim):
    if sim.random.random() < 0.15:
        sim.people.soon("planner", partial(_keep_schedule, sim), within=1)
    if sim.random.random() < 0.3:
        sim.scheduler.spawn(Process("upkeep"), "pruner", partial(_prune, sim))


def _keep_schedule(sim):
    client = sim.people.client
    client.schedule(SCHEDULE, "timers", every=1, missed="all", overlap=sim.random.choice(("allow", "wait")))
    sim.scheduler.pause(3)
    with suppress(NotFound):  # a lost reply
        client.delete_schedule(SCHEDULE)


def _prune(sim):
    """It spares nothing for being young, but waits for people, to whom a pruned run is rightly unknown."""
    journal = sim.cluster.journal()
    while True:
        sim.scheduler.pause(sim.random.uniform(0, 1))
        if all(name == "planner" for name in sim.people.busy):
            sim.seen["pruned"] += sum(pruning.batches(journal, 0, None), Counter())["runs"]


@at_the_end
def each_tick_fires_once(sim):
    ticks = sorted(run.began_at for run in sim.runs if run.id.startswith(SCHEDULE))
    sim.seen["tick"] += len(ticks)
    if any(later - earlier != 1 for earlier, later in pairwise(ticks)):
        yield f"the ticks were {ticks}"
