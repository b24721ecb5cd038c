"""How often each fault strikes."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Weather:
    """Chances, at their worst: of a worker's fault at each pause, and of the others at each transaction or message."""

    crash: float = 0.02
    drain: float = 0.005
    freeze: float = 0.03
    cut_off: float = 0.015
    slow_thread: float = 0.06
    eviction: float = 0.1
    time_jump: float = 0.005
    database_clock_jump: float = 0.005
    lost_request: float = 0.05
    lost_reply: float = 0.25
    lost_message: float = 0.4
    doubled_message: float = 0.5
    late_message: float = 0.4
    broker_down: float = 0.2
    silent_connection: float = 0.2
    slow_batch: float = 0.6
    # At each call of the receiver:
    stall_before_sending: float = 0.15
    slow_receiver: float = 0.25
    read_fails: float = 0.6
    not_done: float = 0.2
    declined: float = 0.1
    request_lost: float = 0.2
    unanswered: float = 0.2
    garbage: float = 0.2
    books_late: float = 0.4
    receiver_down: float = 0.1
    garbage_lookup: float = 0.2
    # At each call of the scripted model:
    slow_model: float = 0.2
    model_refuses: float = 0.15
    model_breaks_off: float = 0.15
    model_omits_usage: float = 0.2
    model_repeats: float = 0.7

    @classmethod
    def draw(cls, random):
        """Each seed leaves some faults out altogether, or the common ones would mask the rare."""
        return cls(**{each.name: each.default * random.choice((0, 0.3, 1)) for each in fields(cls)})
