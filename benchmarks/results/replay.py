"""BDT-SMT, CLS-ER and ER-ACE on all of CIFAR-100 in ten tasks, with spiking neurons and 200 exemplars.

Each method gets four tries on validation images, and its best is then run on the test images with three seeds.
"""

from benchmarks.measure import print_table, spread
from benchmarks.studies import parser_for, run_all, train

BASE = {"preset": "bdt-smt-cifar100", "neuron": "lif", "time_steps": 1, "max_spikes": 15, "threshold": 0.25}
BASE |= {"backbone": "convnet", "width": 32, "stem_stride": 2, "epochs": 3, "batch_size": 64, "shift": 3}
# The paper's task has 7,850 steps, and its averages remember 1 / (1 - 0.999) updates. Ours has a thirtieth.
SCALED_MEMORY = 30


def momenta(updates):
    return {"backward_momentum": 1 - 1 / updates, "forward_momentum": 1 - 1 / updates}


AVERAGED = {
    f"rate {rate}, memory of {updates} updates": {"learning_rate": rate} | momenta(updates)
    for rate in (0.05, 0.15)
    for updates in (SCALED_MEMORY, 3 * SCALED_MEMORY)
}
TRIES = {
    "bdt-smt": AVERAGED,
    "cls-er": AVERAGED,
    "er-ace": {f"rate {rate}": {"learning_rate": rate} for rate in (0.005, 0.015, 0.05, 0.15)},
}

if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--tune-only", action="store_true")
    options = parser.parse_args()
    tries = {
        f"{method}, {label}": BASE | changes | {"method": method}
        for method, each in TRIES.items()
        for label, changes in each.items()
    }
    tuned = run_all("replay", train, {k: v | {"validation": True} for k, v in tries.items()}, options)
    print_table(["Try", "Validation accuracy"], [[k, f"{v['last']:.1f}"] for k, v in tuned.items()])
    if not options.tune_only:
        best = [max((k for k in tuned if k.startswith(m)), key=lambda k: tuned[k]["last"]) for m in TRIES]
        finals = {f"{k}, seed {seed}": tries[k] | {"seed": seed} for k in best for seed in range(3)}
        results = run_all("replay", train, finals, options)
        rows = [
            [
                k,
                *(
                    spread([results[f"{k}, seed {s}"][key] for s in range(3)], 1)
                    for key in ("last", "forgetting")
                ),
            ]
            for k in best
        ]
        print_table(["Method", "Accuracy at the end", "Forgetting"], rows)
