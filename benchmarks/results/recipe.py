"""Candidates for `alade-cifar100-cpu`, each a change to one base, in short runs: two tasks of 200 images a
class, judged on 2,000 held-out training images."""

from benchmarks.measure import print_table
from benchmarks.studies import parser_for, run_all, train
from nmcil.backbones.quick import pooled_stages
from nmcil.methods.alade import Alade

BASE = {"preset": "alade-cifar100-cpu", "validation": True, "classes": 20, "tasks": 2, "memory": 400}
BASE |= {"samples_per_class": 200, "epochs": 16, "first_task_length": 1, "batch_size": 64}
BASE |= {"optimizer": "adam", "learning_rate": 0.005, "weight_decay": 0.05, "stage2_weight_decay": 0.0005}
BASE |= {"cutout": 0, "colour_jitter": 0, "label_smoothing": 0, "decay_norms": True}
ONE_SPIKE = {"max_spikes": 1, "threshold": 1}
SHARED_LAYERS = 3
REGULARISED = {"cutout": 8, "colour_jitter": 0.15, "label_smoothing": 0.2, "decay_norms": False}
MUON = REGULARISED | {"optimizer": "muon", "learning_rate": 0.01, "weight_decay": 0.15, "batch_size": 128}


def unwhitened(net):
    width = net.settings.width
    stem = net.neurons(net.conv(net.input, 24, stride=net.settings.stem_stride))
    return pooled_stages(net, stem, [[width], [2 * width] * 2, [4 * width] * 2])


class SharedTrunk(Alade):
    """Later extractors keep the first one's early layers, which a device would then compute once."""

    def train_extractor(self, extractor, *arguments):
        for layer in list(extractor.synapses.values())[:SHARED_LAYERS] if self.before else []:
            layer.eval().requires_grad_(False)
        return super().train_extractor(extractor, *arguments)


CANDIDATES = {
    "base": {},
    "weight decay 0.5": {"weight_decay": 0.5},
    "learning rate 0.002": {"learning_rate": 0.002},
    "label smoothing 0.2": {"label_smoothing": 0.2},
    "first task twice as long": {"first_task_length": 2},
    "regularised": REGULARISED | {"weight_decay": 0.3},
    "regularised, with Muon": MUON,
    "that, with weight decay in stage 2": MUON | {"stage2_weight_decay": 0.1},
    "one spike": ONE_SPIKE,
    "no whitening": {"backbone": unwhitened},
    "shared early layers": {"method": SharedTrunk},
    "convnet of width 72, one spike": {"backbone": "convnet", "width": 72} | ONE_SPIKE,
}

if __name__ == "__main__":
    candidates = {label: BASE | changes for label, changes in CANDIDATES.items()}
    results = run_all("recipe", train, candidates, parser_for(__doc__).parse_args())
    rows = [
        [label, *(f"{accuracy:.1f}" for accuracy in each["accuracies"]), f"{each['seconds']:.0f}"]
        for label, each in results.items()
    ]
    print_table(["Candidate", "After one task", "After two", "Seconds"], rows)
