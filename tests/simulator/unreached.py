"""The transitions of the state machine that the suite does not require its seeds to cause."""

from tests.simulator.simulation import TRANSITIONS

# No workload halts, releases a key, or meets a worker whose code differs.
_STATES = {"halted", "release", "stuck", "code"}
# The state machine allows every pair of an event's sources and targets. The suite's seeds cause none of these.
_UNSEEN = {
    "runs: in_doubt": "cancelled failed paused sleeping succeeded",
    "runs: paused": "cancelled failed in_doubt sleeping succeeded",
    "runs: queued": "succeeded",
    "runs: sleeping": "in_doubt",
    "steps: held": "failed seat",
    "steps: in_doubt": "held",
    "steps: new": "cancelled expired rejected",
    "steps: rate": "cancelled failed succeeded",
    "steps: ready": "failed succeeded",
    "steps: reconcile": "held review seat",
    "steps: retry": "failed succeeded",
    "steps: review": "failed",
    "steps: running": "seat",
    "steps: seat": "failed succeeded",
    "steps: share": "cancelled",
    "steps: signal": "expired",
}
# So few seeds cause these that a change which shifts the seeds may leave none.
_RARE = {
    "steps: draw": "cancelled",
    "steps: held": "cancelled expired",
    "steps: in_doubt": "cancelled reconcile retry review seat",
    "steps: key": "cancelled failed",
    "steps: new": "failed",
    "steps: rate": "ready seat",
    "steps: ready": "rate",
    "steps: reconcile": "cancelled retry",
    "steps: retry": "cancelled seat",
    "steps: review": "cancelled in_doubt rejected seat",
}

NOT_REQUIRED = {each for each in TRANSITIONS if _STATES.intersection(each.split())} | {
    f"{source} -> {target}" for source, targets in (*_UNSEEN.items(), *_RARE.items()) for target in targets.split()
}
