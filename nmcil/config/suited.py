"""The preset that suits a folder of data, for a user who names none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hw_sim.errors import InputError
from nmcil.config.resolve import canonical, resolve_settings
from nmcil.config.settings import BudgetSettings, NetworkSettings, Settings, TrainingSettings, names_in
from nmcil.config.validation import BUILT_IN
from nmcil.data import locate
from nmcil.data.kinds import kind_of_folder

PRESETS: dict[str | None, str] = {
    "photos": "photos-small",
    "sounds": "words",
    "series": "motion",
    "event recordings": "speck",
}
_FROZEN_NETWORK = {"stages", "weights", "max_spikes"}
# Whoever sets one of these designs the network, and a preset would ignore or contradict that.
_DESIGN = {"method", "domain_shift", "bin_width", "encoding"} | names_in(NetworkSettings) - {
    "width",
    *_FROZEN_NETWORK,
}
# A frozen backbone is taken only with these. It has no use for gradient descent, and normalises in its own way.
_FOR_FROZEN = names_in(BUILT_IN["ridge"]) - names_in(NetworkSettings, TrainingSettings) - {"normalize"}
_FOR_FROZEN |= {"memory", "memory_per_class", "background", "background_samples", *_FROZEN_NETWORK}
# The backbone for words has its own front end, and cannot be cut. Other settings get a network from scratch.
_FOR_WORDS = (
    _FOR_FROZEN
    - _FROZEN_NETWORK
    - names_in(BudgetSettings)
    - {"sample_rate", "bands", "spectra", "clip_seconds"}
)


def suited_preset(data: Any, changes: Mapping[str, Any], resumed: Settings | None = None) -> str | None:
    """None unless `data` is a folder and `changes` leave the network open. A `resumed` run keeps its choice."""
    given = canonical(changes)
    if not isinstance(data, str | Path) or _DESIGN & given.keys():
        return None
    if resumed:  # whose data may be gone
        return next(
            (
                name
                for name in [*PRESETS.values(), "sounds"]
                if resolve_settings(name, {}).backbone == resumed.backbone
            ),
            None,
        )
    folder = Path(location := locate(data))
    if not (folder.is_absolute() and folder.is_dir()):  # a data set's name, or a file
        return PRESETS["series"] if location == "hapt" else None  # whose long logs nothing else reads
    if not (preset := PRESETS.get(kind_of_folder(folder, resolve_settings(None, given, data)))):
        return None
    if preset == "words" and given.keys() - _FOR_WORDS:
        preset = "sounds"
    try:
        settings = resolve_settings(preset, given)
    except InputError:
        return None
    if settings.chip and settings.target:  # the budget names another device
        return None
    return None if settings.pretrained and given.keys() - _FOR_FROZEN else preset
