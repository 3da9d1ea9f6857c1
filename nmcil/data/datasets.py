"""Torch Datasets of (sample, label) as a source."""

import sys
from typing import Any

import numpy as np
from PIL import Image

from hw_sim.errors import InputError
from nmcil.data.arrays import as_array
from nmcil.data.labels import encode_labels
from nmcil.data.layout import check_shape
from nmcil.data.limits import check_memory
from nmcil.data.samples import Samples, Source, object_array

_NAME = "the Dataset"


def is_dataset(source: object) -> bool:
    torch = sys.modules.get("torch")  # whoever holds a Dataset has imported it
    return torch is not None and isinstance(source, torch.utils.data.Dataset)


def read_datasets(datasets: dict[str, Any]) -> Source:
    """A source from Datasets under the keys "train" and "test". Each is read through once."""
    names, *others = [_class_names(dataset) for dataset in datasets.values()]
    if any(names and other and names != other for other in others):
        raise InputError("The training and test Datasets list different classes. Give both the same list.")
    read = {part: _read(dataset) for part, dataset in datasets.items()}
    labels = {f"the {part} labels": y for part, (_, y) in read.items()}
    class_names, encoded = encode_labels(_NAME, labels, np.array(names) if names else None, are_indices=True)
    parts = {part: Samples(x, y) for (part, (x, _)), y in zip(read.items(), encoded.values(), strict=True)}
    return Source(_NAME, class_names, parts.get("train"), parts.get("test"))


def _class_names(dataset: Any) -> list[str]:
    """By torchvision's convention, and through any Subset."""
    if hasattr(dataset, "classes"):
        return [str(name) for name in dataset.classes]
    return _class_names(dataset.dataset) if hasattr(dataset, "dataset") else []


def _read(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    is_indexed = not isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)
    expected = len(dataset) if is_indexed else 0
    samples: list[Any] = []
    labels, largest = [], 0
    for item in (dataset[i] for i in range(expected)) if is_indexed else dataset:
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError("The Dataset's items are not pairs. Make it return (sample, label).")
        sample, label = item
        if isinstance(sample, Image.Image):
            size = 4 * sample.height * sample.width
        else:
            sample = as_array("A sample of the Dataset", sample)
            size = sample.nbytes
        if size > largest or not is_indexed:
            largest = max(size, largest)
            check_memory("The Dataset", (max(expected, len(samples) + 1),), largest)
        samples.append(sample)
        labels.append(as_array("A label of the Dataset", label))
    y = as_array("The Dataset's list of labels", labels)
    if samples and all(isinstance(sample, Image.Image) for sample in samples):
        return object_array(samples), y
    x = as_array("The Dataset's list of samples", samples)
    check_shape("The Dataset", x.shape)
    return x, y
