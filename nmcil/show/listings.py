"""What `presets` and `targets` print."""

from export.wording import MISSING, YES_NO
from nmcil.show.text import Result, show_table


def show_presets(result: Result, verbose: bool = False) -> None:
    rows = [
        [
            name,
            preset["description"] + (f" ({preset['method']} with {preset['backbone']})" if verbose else ""),
            preset["needs"],
        ]
        for name, preset in result.items()
    ]
    show_table(["Preset", "What it trains", "What it needs"], rows, left=(0, 1, 2))


def show_targets(result: Result, verbose: bool = False) -> None:
    rows = [
        [
            name,
            target["description"] + (f" (cost model: {target['model']})" if verbose else ""),
            YES_NO[target["has_energy"]],
            *(f"{target[key]:,}" if target[key] else MISSING for key in ("cores_per_chip", "weight_bits")),
        ]
        for name, target in result.items()
    ]
    show_table(["Target", "Description", "Energy", "Cores", "Bits"], rows, left=(0, 1, 2))
