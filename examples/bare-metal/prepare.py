"""Trains on the 8x8 digits 0 to 7, exports the network as C, and writes pictures that stand in for a camera."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import nmcil

TRAINING, SHOTS = 1400, 10


def c_array(name: str, values: np.ndarray) -> str:
    return f"static const uint8_t {name}[] = {{{', '.join(map(str, values.ravel().tolist()))}}};\n"


def main(build: Path) -> None:
    x, y = load_digits(return_X_y=True)
    x = (x * 15).astype(np.uint8).reshape(-1, 1, 8, 8)
    early = np.arange(len(y)) < TRAINING
    train, test = early & (y < 8), ~early & (y < 8)
    build.mkdir(parents=True, exist_ok=True)
    np.savez(build / "digits.npz", x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])

    network = {"backbone": "mlp", "width": 64, "time_steps": 1, "max_spikes": 15, "threshold": 0.5}
    nmcil.train(data=build / "digits.npz", out=build / "run", resume=True, tasks=1, epochs=10, **network)
    nmcil.export(build / "run", "c", out=build / "network", overwrite=True)

    arrays = {
        "eights": x[y == 8][:SHOTS],
        "nines": x[y == 9][:SHOTS],
        "pictures": x[~early],
        "digits": y[~early],
    }
    (build / "samples.h").write_text("".join(c_array(name, values) for name, values in arrays.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
