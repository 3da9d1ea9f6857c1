"""The accuracies of docs/time.md, on the 17 plentiful words of words-en under NMCIL_DATA.

A fifth of the speakers are for the test. With --validation they are not used at all, and another fifth stand in.
"""

import argparse
import os
import time
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

import nmcil
from benchmarks.measure import print_table, spread
from nmcil.config.resolve import parse_assignments
from nmcil.data import DataOptions, load_data

PLENTIFUL = 300  # clips of a word
SOUND = {"sample_rate": 16000, "bands": 32, "frames": 50}
PRESETS = "delayed", "recurrent"
FOUR_TASKS = {"tasks": 4, "first_task_classes": 5}
TASK_EPOCHS = {"delayed": 10, "recurrent": 15}  # fewer than the presets', to save time
METHODS = {"joint": {"tasks": 1}, "alade": FOUR_TASKS, "bdt-smt": FOUR_TASKS | {"method": "bdt-smt"}}


def linked_folder(out, validation):
    """A folder of links to the clips, sorted into train and test by speaker."""
    folder = out / ("validation" if validation else "test")
    if not folder.exists():
        for word in Path(os.environ["NMCIL_DATA"], "words-en").resolve().iterdir():
            clips = sorted(word.glob("*.flac"))
            for clip in clips if len(clips) >= PLENTIFUL else []:
                fifth = zlib.crc32(clip.name.split("_")[0].encode()) % 10 // 2
                if fifth < 4 or not validation:
                    place = folder / ("test" if fifth == 4 - validation else "train") / word.name
                    place.mkdir(parents=True, exist_ok=True)
                    (place / clip.name).symlink_to(clip)
    return folder


@torch.no_grad()
def accuracy_in_a_stream(run):
    """The test clips follow each other in a random order, and the network is never reset."""
    test = run.test_samples()
    order = torch.randperm(len(test.y), generator=torch.Generator().manual_seed(0))
    frames = torch.from_numpy(run.input.preprocess(test.x))[order]
    logits, _ = run.network().step(frames.flatten(0, 1)[None])
    answers = logits.view(*frames.shape[:2], -1).sum(1).argmax(1)
    return 100 * (answers == torch.from_numpy(test.y)[order]).float().mean().item()


def spiking(data, seed, preset, method, **changes):
    """The weights, and the accuracies from rest and in a stream."""
    settings = METHODS[method] | {"validation_per_class": 0}
    if method != "joint":
        settings["epochs"] = TASK_EPOCHS[preset]
    with TemporaryDirectory() as out:
        run = nmcil.train(preset, data=data, out=out, seed=seed, quiet=True, **settings | changes)
        return run.network().weight_count(), run.metrics["tasks"][-1]["accuracy"], accuracy_in_a_stream(run)


def plain_cnn(data, seed, width=104, epochs=15):
    """What one would write in ten minutes, without spikes: four dilated convolutions on the same frames."""
    torch.manual_seed(seed)
    x, test_x = (torch.from_numpy(data.input.preprocess(each.x)).mT for each in (data.train, data.test))
    y, test_y = torch.from_numpy(data.train.y), torch.from_numpy(data.test.y)
    network = nn.Sequential()
    for dilation, inputs in enumerate([SOUND["bands"], width, width, width], 1):
        convolution = nn.Conv1d(inputs, width, 4, padding=3 * dilation // 2, dilation=dilation, bias=False)
        network.extend([convolution, nn.BatchNorm1d(width), nn.ReLU()])
    network.extend([nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, len(data.class_names))])
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(y)).split(32)]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, len(batches))
    for rows in batches:
        frames = x[rows].roll(int(torch.randint(-2, 7, ())), 2)
        for axis, most in ((1, 4), (2, 6)):  # SpecAugment's masks
            length = int(torch.randint(most + 1, ()))
            frames.narrow(axis, int(torch.randint(frames.shape[axis] - length, ())), length).zero_()
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            nn.functional.cross_entropy(network(frames), y[rows], label_smoothing=0.1).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        accuracy = 100 * (network.eval()(test_x).argmax(1) == test_y).float().mean().item()
    return sum(each.numel() for each in network.parameters() if each.ndim > 1), accuracy


def row(name, data, seeds, changes):
    start = time.process_time()
    results = [
        plain_cnn(data, seed) if name == "cnn" else spiking(data, seed, *name.split(":"), **changes)
        for seed in seeds
    ]
    weights, *accuracies = zip(*results, strict=True)
    seconds = (time.process_time() - start) / len(seeds)
    return name, f"{max(weights):,}", f"{seconds:.0f}", *(spread(each, 1) for each in accuracies)


if __name__ == "__main__":
    rows = ["cnn", *(f"{preset}:{method}" for preset in PRESETS for method in METHODS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", action="append", choices=rows)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--set", action="append", default=[], help="a setting, as key=value")
    parser.add_argument("--out", type=Path, default=Path("runs/time"))
    options = parser.parse_args()
    data = load_data(linked_folder(options.out, options.validation), DataOptions(**SOUND))
    changes = parse_assignments(options.set)
    print_table(
        ["Network", "Weights", "Seconds", "From rest, %", "In a stream, %"],
        (row(name, data, options.seeds, changes) for name in options.row or rows),
    )
