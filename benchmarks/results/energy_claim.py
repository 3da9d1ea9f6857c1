"""The ALADE-SNN paper's energy comparison, redone on a ResNet-18 of ours with the firing that it really has."""

import argparse
from pathlib import Path

import nmcil
from benchmarks.measure import print_table
from export.wording import quantity

# A full-width spiking ResNet-18 with T = 4. The stem's stride stands in for the max pool behind the paper's count.
NETWORK = {"backbone": "resnet18", "width": 64, "stem_stride": 2, "time_steps": 4}
BRIEFLY = {"classes": 10, "tasks": 1, "samples_per_class": 250, "epochs": 2, "learning_rate": 0.002}
PAPER_MAC_J, PAPER_OPERATION_J = 12.5e-12, 77e-15


def main(out):
    run = nmcil.train("cifar100-small", out=out, resume=True, quiet=True, **NETWORK, **BRIEFLY)
    profile = nmcil.profile(run["run"], targets=["rolls", "loihi", "cmos45"], samples=200)
    counts, targets = profile["per_sample"], profile["targets"]
    baseline = targets["cmos45"]["non_spiking"]
    fp32, int8 = baseline["baselines"]
    print(
        f"Accuracy {run['last_accuracy']:.1f}%; {counts['spikes'] / counts['neuron_updates']:.1%} firing; "
        f"{quantity(counts['synaptic_ops'])} synaptic operations, {quantity(counts['macs'])} MACs; "
        f"the baseline has {quantity(baseline['macs'])} MACs; {targets['loihi']['cores']} Loihi cores.\n"
    )
    # The first layer multiplies pixels, in every step, and pays the paper's price for a MAC too.
    spikes_j, first_layer_j = counts["synaptic_ops"] * PAPER_OPERATION_J, counts["macs"] * PAPER_MAC_J
    cases = {
        "The paper's two prices": (spikes_j + first_layer_j, baseline["macs"] * PAPER_MAC_J),
        "The same, with the first layer left out": (spikes_j, baseline["macs"] * PAPER_MAC_J),
        "45 nm with memory traffic, baseline in float32": (targets["cmos45"]["energy_j"], fp32["energy_j"]),
        "45 nm with memory traffic, baseline in int8": (targets["cmos45"]["energy_j"], int8["energy_j"]),
        "Loihi, against the paper's price for a MAC": (
            targets["loihi"]["energy_j"],
            baseline["macs"] * PAPER_MAC_J,
        ),
    }
    rows = [
        [name, quantity(snn, "J"), quantity(ann, "J"), f"{ann / snn:.3g}"]
        for name, (snn, ann) in cases.items()
    ]
    print_table(["Priced with", "Spiking", "Non-spiking", "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/results/resnet18"))
    main(parser.parse_args().out)
