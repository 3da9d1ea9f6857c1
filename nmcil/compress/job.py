"""What a search is given."""

from dataclasses import dataclass

from nmcil.compress.budget import Budget, Price
from nmcil.compress.clock import SearchClock
from nmcil.compress.journal import Journal
from nmcil.loop.session import Session


@dataclass(frozen=True)
class Job:
    session: Session
    budget: Budget
    price: Price
    quick_price: Price  # to compare trials by
    clock: SearchClock
    journal: Journal | None = None
