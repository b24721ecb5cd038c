"""Runs one actor at a time, in an order that only the seed decides."""

from dataclasses import dataclass

from greenlet import getcurrent, greenlet

_TURN = 0.001  # simulated seconds


class Killed(BaseException):
    """Unwinds an actor. A dead process meets it at every pause, so catching it achieves nothing."""


@dataclass(eq=False)
class Process:
    name: str
    dead: bool = False
    frozen_until: float = 0.0
    cut_off_until: float = 0.0  # from the database
    stalled_until: float = float("-inf")  # when it was last kept from renewing its leases


class Actor(greenlet):
    """One thread of a process."""

    def __init__(self, process, name, body, wakes_at):
        super().__init__()
        self.process, self.name, self.body, self.wakes_at = process, name, body, wakes_at

    def run(self):
        try:
            if not self.process.dead:
                self.body()
        except Killed:
            pass


class Scheduler:
    def __init__(self, random):
        self.random, self.now, self.actors = random, 0.0, []

    def spawn(self, process, name, body, after=0.0):
        self.actors.append(Actor(process, f"{process.name}.{name}", body, self.now + after))

    def pause(self, seconds=0.0):
        """Let others run."""
        actor = getcurrent()
        if not actor.process.dead:
            actor.wakes_at = self.now + seconds
            actor.parent.switch()
        if actor.process.dead:
            raise Killed

    def wake(self, actor):
        """End its pause early."""
        actor.wakes_at = self.now

    def kill(self, process):
        process.dead, process.frozen_until = True, 0.0
        for actor in self.actors:
            if actor.process is process:
                self.wake(actor)

    def run(self, finished):
        try:
            while not finished():
                self._turn()
        finally:
            for actor in list(self.actors):
                actor.process.dead = True
                if not actor.dead:
                    actor.switch()

    def _turn(self):
        now = self.now
        awake = [each for each in self.actors if each.wakes_at <= now and each.process.frozen_until <= now]
        if not awake:
            self.now = min(max(each.wakes_at, each.process.frozen_until) for each in self.actors)
            return
        actor = self.random.choice(awake)
        self.now += _TURN
        actor.switch()
        if actor.dead:
            self.actors.remove(actor)
