"""The search's clock: how long it still needs, and how long it may take."""

import math
import time
from collections.abc import Iterator

from nmcil.loop.session import Session

TIMED_STEPS = 4  # of a round's training, before the time left is worked out


class SearchClock:
    """Without `minutes`, the clock changes nothing but what is said."""

    def __init__(self, session: Session, minutes: float | None = None) -> None:
        self.session, self.announced = session, False
        self.cut_short = False  # whether the clock cut the last training short
        self.deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
        self.begin(1, 0)

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline

    def begin(self, needed: float, later_rounds: float) -> None:
        """Starts the first of the rounds `needed` for a result. `later_rounds` estimates how many follow it."""
        self.started, self.later_rounds = time.monotonic(), later_rounds
        self.round_ends = self.started + (self.deadline - self.started) / needed

    def shares(self, steps: int) -> Iterator[float]:
        """The share of a training that is done before each step. Where time is short, it rises faster."""
        start, bar = time.monotonic(), self.session.progress.add_task("Recovering", total=1)
        for step in range(steps):
            spent = time.monotonic() - start
            share = max(step / steps, spent / max(self.round_ends - start, 1e-9))
            self.cut_short = share >= 1
            if self.cut_short:
                break
            if step == TIMED_STEPS:
                self._announce(start + spent / share)
            self.session.progress.update(bar, completed=share)
            yield share
        self.session.progress.remove_task(bar)

    def left(self, round_end: float | None = None) -> str:
        now = time.monotonic()
        round_end = round_end or now
        seconds = max(min(round_end + self.later_rounds * (round_end - self.started), self.deadline) - now, 1)
        return f"about {seconds / 60:.0f} min left" if seconds > 90 else f"about {seconds:.0f} s left"

    def _announce(self, round_end: float) -> None:
        if not self.announced:
            self.session.say(f"Searching: {self.left(round_end)}")
        self.announced = True
