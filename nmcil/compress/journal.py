"""The rounds of a search, kept in the new run's folder until the search is over, so that it can be resumed."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from export.atomic import remove, write_atomically
from hw_sim.errors import InputError
from nmcil.compress.budget import Cost
from nmcil.compress.outcome import Point
from nmcil.execution.network import Network
from nmcil.store.files import SEARCH, json_bytes
from nmcil.store.networks import load_network, save_network

_INDEX = "rounds.json"
_FIGURES = "change", "accuracy", "drop", "drop_error", "guessing"


class Journal:
    """`question` is all that the rounds depend on. `written` identifies the run that they have led to so far."""

    def __init__(self, out: Path, question: dict[str, Any], resume: bool) -> None:
        self.folder, self.question = out / SEARCH, json.loads(json.dumps(question))
        self.entries: list[dict[str, Any] | None] = []
        self.written: str | None = None
        if resume and (self.folder / _INDEX).exists():
            self._read()

    def start(self) -> None:
        if not self.entries:
            self.discard()
        self.save()

    def rounds(self, original: Network) -> list[Point | None]:
        """A round that found nothing to cut is None."""
        return [self._point(entry, original) if entry else None for entry in self.entries]

    def add(self, point: Point | None) -> None:
        self.entries.append(self._entry(point) if point else None)
        self.save()

    def changes(self) -> list[str]:
        return [entry["change"] for entry in self.entries if entry]

    def add_change(self, change: str) -> None:
        """For a round whose network is quickly made again."""
        self.entries.append({"change": change})
        self.save()

    def save(self) -> None:
        index = {"question": self.question, "rounds": self.entries, "written": self.written}
        write_atomically(self.folder / _INDEX, json_bytes(index))

    def discard(self) -> None:
        remove(self.folder)

    def _read(self) -> None:
        try:
            index = json.loads((self.folder / _INDEX).read_bytes())
            asked, self.entries, self.written = index["question"], index["rounds"], index["written"]
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{self.folder} is damaged. Leave --resume out to start again.") from None
        if changed := [name for name, value in self.question.items() if asked.get(name) != value]:
            raise InputError(
                f"The search in {self.folder.parent} was started with another {changed[0]}. "
                "Repeat its own command to resume it, or choose another --out."
            )

    def _entry(self, point: Point) -> dict[str, Any]:
        figures = {name: getattr(point, name) for name in _FIGURES}
        return figures | {"cost": asdict(point.cost), "network": save_network(self.folder, point.network)}

    def _point(self, entry: dict[str, Any], original: Network) -> Point:
        network = load_network(self.folder, entry["network"], original.trunk).to(
            original.classifier.weight.device
        )
        return Point(network, cost=Cost(**entry["cost"]), **{name: entry[name] for name in _FIGURES})
