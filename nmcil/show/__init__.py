"""Each command's result as sentences and tables that fit 80 columns. Nothing here imports torch."""

from collections.abc import Callable, Mapping
from typing import Any

from nmcil.show import accuracy, costs, demo, exports, fitting, inspection, learning, listening, listings

# By the name of the command's function. Each takes the result, and whether to show the detail too.
DISPLAYS: dict[str, Callable[[Mapping[str, Any], bool], None]] = {
    "demo": demo.show_demo,
    "inspect": inspection.show_inspect,
    "train": learning.show_train,
    "learn": learning.show_learn,
    "forget": learning.show_edit,
    "rename": learning.show_edit,
    "undo": learning.show_edit,
    "evaluate": accuracy.show_eval,
    "predict": accuracy.show_predict,
    "listen": listening.show_listen,
    "export": exports.show_export,
    "verify": exports.show_verify,
    "report": exports.show_report,
    "profile": costs.show_profile,
    "fit": fitting.show_fit,
    "presets": listings.show_presets,
    "targets": listings.show_targets,
}
