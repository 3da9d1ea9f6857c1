"""What training shows: how it read the data, and how each task went."""

from typing import Any

from rich.console import Console

from export.text import printable, some_of
from nmcil.config.settings import Settings
from nmcil.data import Data
from nmcil.progress import progress_bars

FEW_PHOTOS = 200  # a class


def show_preset(name: str) -> None:
    reason = (
        "trains from scratch: `words` is only for speech" if name == "sounds" else "suits this kind of data"
    )
    progress_bars().console.print(f"Using the preset {name}, which {reason}. `nmcil presets` lists others.")


def show_data(data: Data, settings: Settings, is_first: bool = True) -> None:
    console = progress_bars().console
    for line in data.account.short():
        console.print(printable(line))
    is_photos = data.input.color_mode == "RGB" and len(data.train) < FEW_PHOTOS * len(data.class_names)
    if settings.method == "prototypes" and (settings.pretrained or not is_first):
        console.print("The method prototypes keeps the mean of each class, and leaves the network as it is.")
    if is_photos and is_first and not settings.pretrained:
        console.print(
            "So few photos are too few to train from scratch. The preset `photos` starts from a pretrained network."
        )


def show_task(results: dict[str, Any], console: Console) -> None:
    learnt = some_of(results["new_classes"]) or "more samples"
    tested = sum(results["class_samples"])
    accuracy = (
        f"{results['accuracy']:.1f}% of {tested:,} test samples" if tested else "too few samples to test"
    )
    console.print(
        printable(f"Task {results['task']} ({learnt}): {accuracy}, after {results['seconds']:.0f} s")
    )
