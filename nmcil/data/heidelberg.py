"""The Heidelberg sets SHD and SSC (Cramer et al., 2020): spoken words as the spikes of an artificial cochlea.

A file holds one split: for each sample, `spikes/times` in seconds, `spikes/units`, and one of `labels`.
"""

from pathlib import Path

import numpy as np

from export.model.format import InputFormat
from hw_sim.errors import InputError
from nmcil.data.account import Note, cutting
from nmcil.data.events import damaged
from nmcil.data.labels import encode_labels
from nmcil.data.limits import check_memory
from nmcil.data.options import DataOptions
from nmcil.data.samples import Samples, Source
from nmcil.progress import track

UNITS = 700
_CHANNELS, _FRAMES, _BIN_WIDTH = 140, 100, 0.01  # as most papers have them


def find_splits(path: Path) -> dict[str, Path]:
    """The set that a folder or one of its files stands for. A test or validation file stands only for itself."""
    if path.is_dir():
        found = sorted(
            [*path.glob("s[hs][dc]_train.h5"), *path.glob("extract/s[hs][dc]_train.h5")]
        )  # as SpikingJelly has it
        if len(found) > 1:
            raise InputError(f"{path} holds both {found[0].name} and {found[1].name}. Give one of those.")
        return find_splits(found[0]) if found else {}
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return {}
    test = path.with_name(path.name.replace("_train.", "_test."))
    return {"train": path, "test": test} if test != path and test.is_file() else {"all": path}


def read_heidelberg(
    files: dict[str, Path], test_only: bool, options: DataOptions, like: InputFormat | None
) -> Source:
    """Spike counts [N, frames, channels], where a channel is the sum of neighbouring units."""
    files = {"test" if test_only else "train": files["all"]} if "all" in files else files
    files = {"test": files["test"]} if test_only else files
    name = str(next(iter(files.values())))
    form = like or InputFormat(
        kind="events",
        signal="series",
        shape=(min(options.image_size or _CHANNELS, UNITS),),
        frames=options.frames or _FRAMES,
        period=options.bin_width or _BIN_WIDTH,
    )
    if not (form.kind == "events" and form.signal == "series" and form.period):
        raise InputError(f"{name} holds the spikes of a cochlea, but the network was trained on {form.noun}.")
    x, y, keys, notes = zip(*(_read(path, form) for path in files.values()), strict=True)
    class_names, labels = encode_labels(name, dict(zip(files, y, strict=True)), keys[0], are_indices=True)
    parts = {part: Samples(own, labels[part]) for part, own in zip(files, x, strict=True)}
    found = tuple(note for own in notes for note in own)
    return Source(name, class_names, parts.get("train"), parts.get("test"), notes=found, input=form)


def _read(path: Path, form: InputFormat) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, list[Note]]:
    """The samples, their labels, the classes' names if the file has them, and what was cut."""
    import h5py

    frames, channels = form.sample_shape
    try:
        with h5py.File(path, "r") as file:
            names = [
                "spikes/times",
                "spikes/units",
                "labels",
                *(["extra/keys"] if "extra/keys" in file else []),
            ]
            times, units, labels, *keys = items = [file[name] for name in names]
            if any(item.file != file or item.external or item.is_virtual for item in items):
                raise ValueError("it draws on other files")
            if not len(times) == len(units) == len(labels) > 0:
                raise ValueError("times, units and labels differ in length")
            check_memory(path, (len(labels), frames, channels))
            x, late, totals = np.zeros((len(labels), frames, channels), np.uint8), [], []
            for index in track(range(len(x)), "Binning spikes"):
                # The published times are float16, which would round the quotient.
                frame, unit = np.floor(times[index].astype(float) / form.period), units[index].astype(int)
                if not ((frame >= 0) & (unit >= 0) & (unit < UNITS)).all():
                    raise ValueError(f"sample {index} has a negative time, or a unit beyond {UNITS}")
                cells = (frame * channels + unit * channels // UNITS)[frame < frames].astype(int)
                x[index] = np.bincount(cells, minlength=frames * channels).clip(max=255).reshape(frames, -1)
                late.append(len(unit) - len(cells))
                totals.append(len(unit))
            samples = [f"{path.name}[{index}]" for index in range(len(x))]
            notes = cutting("spikes that come after the last frame", late, totals, samples, "Raise frames.")
            return x, labels[()], np.array(keys[0][()].tolist()) if keys else None, notes
    except InputError:
        raise
    except KeyError:
        raise InputError(
            f"{path} is not laid out as SHD is, with spikes/times, spikes/units and labels. Put a camera's "
            "recordings in a folder for each class."
        ) from None
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise damaged(path, str(error)) from error
