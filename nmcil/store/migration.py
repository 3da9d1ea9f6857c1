"""Reading runs of earlier formats. Format 1 described an extractor as a list of stages."""

import re
from itertools import count
from typing import Any

from torch import Tensor

_STAGE_KEY = re.compile(r"(.*)stages\.(\d+)\.(first|second|shortcut)\.(.+)")
Entry = dict[str, Any]


def manifest_from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    settings = manifest["settings"]
    settings["class_folders"] = "outer"  # as it always read folders within folders
    settings["background_samples"] = 0  # it learnt none
    neuron = {"kind": settings["neuron"], "decay": settings["decay"], "threshold": settings["threshold"]}
    for task in manifest["tasks"]:
        task["extractors"] = [
            {"graph": _graph(old, manifest["input"]["shape"], neuron), "file": old["file"]}
            for old in task["extractors"]
        ]
    return manifest


def manifest_from_format_2(manifest: dict[str, Any]) -> dict[str, Any]:
    for settings in [
        manifest["settings"],
        *(task["source"].get("settings", {}) for task in manifest["tasks"]),
    ]:
        if str(settings.get("target")).lower() == "xylo":  # which then was the older chip
            settings["target"] = "xylo-audio2"
    return manifest


def tensors_from_format_1(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Renames `stages.1.second.weight` to `layers.conv3.weight`, and so on. Other keys stay as they are."""
    matches = {key: match for key in tensors if (match := _STAGE_KEY.fullmatch(key))}
    # All extractors of a run have the same stages, and each `first` and `second` ends in a layer of neurons.
    places = sorted({(int(match[2]), match[3]) for match in matches.values() if match[3] != "shortcut"})

    def renamed(prefix: str, stage: str, role: str, rest: str) -> str:
        number = places.index((int(stage), role.replace("shortcut", "second"))) + 1
        kind = "dense" if tensors[f"{prefix}stages.0.first.weight"].ndim == 2 else "conv"
        return f"{prefix}layers.{role if role == 'shortcut' else kind}{number}.{rest}"

    return {
        renamed(*matches[key].groups()) if key in matches else key: value for key, value in tensors.items()
    }


def _graph(extractor: Entry, input_shape: list[int], neuron: Entry) -> list[Entry]:
    entries: list[Entry] = []
    numbers = count(1)

    def add(name: str, kind: str, /, *sources: str, **settings: Any) -> str:
        entries.append({"name": name, "type": kind, "sources": list(sources), **settings})
        return name

    def synapses(role: str, number: int, x: str, stride: int = 1) -> str:
        sliding = {"stride": [stride] * 2, "padding": [int(role == "conv")] * 2}
        x = (
            add(f"{role}{number}", "Dense", x)
            if role == "dense"
            else add(f"{role}{number}", "Conv", x, **sliding)
        )
        return add(f"{x}.norm", "Norm", x) if extractor["batch_norm"] else x

    x, number = add("input", "Input", shape=input_shape), 0
    for stage in extractor["stages"]:
        entering, number = x, next(numbers)
        x = synapses("dense" if stage["kind"] == "dense" else "conv", number, x, stage["stride"])
        x = add(f"{neuron['kind']}{number}", "Neuron", x, **neuron)
        if stage["kind"] == "block":
            x = synapses("conv", number := next(numbers), x)
            shortcut = (
                synapses("shortcut", number, entering, stage["stride"]) if stage["projection"] else entering
            )
            x = add(f"{neuron['kind']}{number}", "Neuron", add(f"sum{number}", "Sum", x, shortcut), **neuron)
    if extractor["stages"][0]["kind"] != "dense":
        x = add(f"pool{number + 1}", "Pool", x, kind="avg")
    add("output", "Output", x)
    return entries
