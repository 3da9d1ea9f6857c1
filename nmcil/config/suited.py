"""The preset that suits a folder of data, for a user who names none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hw_sim.errors import InputError
from nmcil.config.resolve import canonical, resolve_settings
from nmcil.config.settings import Settings
from nmcil.data import locate
from nmcil.data.kinds import kind_of_folder

PRESETS: dict[str | None, str] = {
    "photos": "photos-small",
    "sounds": "sounds",
    "series": "sounds",
    "event recordings": "speck",
}
# Whoever sets one of these designs the network, and a preset would ignore or contradict that.
_DESIGN = {
    *("method", "backbone", "chip", "domain_shift", "stem_stride", "batch_norm"),
    *("neuron", "time_steps", "decay", "threshold", "reset", "synaptic_decay", "floor"),
}
# A frozen backbone has no use for the settings of gradient descent, so it is taken only with these.
_FOR_FROZEN = {
    *("data", "seed", "tasks", "first_task_classes", "class_order", "classes", "samples_per_class"),
    *("test_fraction", "test_pattern", "class_folders", "validation_per_class", "image_size", "color_mode"),
    *("memory", "memory_per_class", "stages", "weights", "max_spikes", "cache_mb", "checkpoint_seconds"),
    *("random_features", "ridge_penalty", "background_samples"),
    *("target", "energy", "cores", "flash", "ram", "instructions", "fit_effort"),
}


def suited_preset(data: Any, changes: Mapping[str, Any], resumed: Settings | None = None) -> str | None:
    """None unless `data` is a folder and `changes` leave the network open. A `resumed` run keeps its choice."""
    given = canonical(changes)
    if not isinstance(data, str | Path) or _DESIGN & given.keys():
        return None
    if resumed:  # whose data may be gone
        return next(
            (name for name in PRESETS.values() if resolve_settings(name, {}).backbone == resumed.backbone),
            None,
        )
    if (
        not (folder := Path(locate(data))).is_absolute() or not folder.is_dir()
    ):  # a data set's name, or a file
        return None
    if not (preset := PRESETS.get(kind_of_folder(folder, resolve_settings(None, given, data)))):
        return None
    try:
        settings = resolve_settings(preset, given)
    except InputError:
        return None
    return None if settings.pretrained and given.keys() - _FOR_FROZEN else preset
