"""`presets` and `targets`."""

from typing import Any

import hw_sim
from nmcil.config.resolve import PRESETS, preset_names, read_toml, resolve_settings
from nmcil.show.notebook import displayed


@displayed
def presets() -> dict[str, dict[str, Any]]:
    """Each preset's `description`, what it `needs`, and its `method`, `backbone`, `data` and `tasks`."""
    listing = {}
    for name in preset_names():
        table, settings = read_toml(PRESETS / f"{name}.toml"), resolve_settings(name, {})
        listing[name] = {key: table[key] for key in ("description", "needs")}
        listing[name] |= settings.model_dump(include={"method", "backbone", "data", "tasks"})
    return listing


@displayed
def targets() -> dict[str, dict[str, Any]]:
    """Each built-in target's `description`, cost `model`, `cores_per_chip` and `weight_bits`."""
    keys = "description", "model", "has_energy", "cores_per_chip", "weight_bits"
    return {target.name: {key: getattr(target, key) for key in keys} for target in hw_sim.list_targets()}
