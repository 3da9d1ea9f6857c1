"""Kills runs with SIGKILL and resumes them. `python -m support.killing METHOD KILLS FOLDER` prints the kills."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
from support.tiny import learnt, stripes, train_tiny


def main(method, kills, folder):
    torch.set_num_threads(1)  # forking saves the imports each time, and is safe only without a thread pool
    torch.optim.AdamW([torch.zeros(1)])  # its first use imports for seconds

    def start(name):
        """Returns once the child has warmed up, so that a kill falls in the run and not in its start."""
        ready, told = os.pipe()
        if child := os.fork():
            os.close(told)
            os.read(ready, 1)
            return child
        train_tiny(folder / f"warm-up-{os.getpid()}", method=method, epochs=1, tasks=1)
        os.close(told)
        settings = {
            "method": method,
            "epochs": 3 * kills,
            "augment": True,
            "shift": 1,
            "checkpoint_seconds": 0,
        }
        train_tiny(folder / name, stripes(range(6)), resume=True, **settings)
        os._exit(0)

    child, started = start("unbroken"), time.monotonic()
    assert os.waitpid(child, 0)[1] == 0
    seconds, moments, landed = time.monotonic() - started, random.Random(0), 0
    for _ in range(kills):
        child = start("broken")
        time.sleep(moments.uniform(0, 1.5 * seconds / kills))
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        assert status == 0 or os.WIFSIGNALED(status)
        landed += os.WIFSIGNALED(status)
    assert os.waitpid(start("broken"), 0)[1] == 0
    assert learnt(folder / "broken") == learnt(folder / "unbroken")
    print(landed)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
