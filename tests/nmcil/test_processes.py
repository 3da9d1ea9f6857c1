import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.tiny import stripes, train_tiny
from support.two_processes import METHODS, SETTINGS

import nmcil

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and the `lo` interface")


def python(*arguments):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("method", ["alade", "bdt-smt"])
def test_a_killed_run_ends_bit_for_bit_like_an_unbroken_one(tmp_path, method):
    assert int(python("support.killing", method, 4, tmp_path)) >= 1


def test_two_processes_hold_the_same_and_learn_as_well_as_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "--local-addr=127.0.0.1",
    ]
    python("torch.distributed.run", *launch, "-m", "support.two_processes", tmp_path)
    first, second = (json.loads((tmp_path / f"held-{rank}.json").read_text()) for rank in (0, 1))
    assert len(first) == 3 * len(METHODS)
    assert all("memory.x" in held for held in first)
    assert first == second
    for method in METHODS:
        alone = train_tiny(tmp_path / f"{method}-alone", stripes(range(6)), method=method, **SETTINGS)
        assert nmcil.Run(tmp_path / method).metrics["last_accuracy"] >= max(
            80, alone.metrics["last_accuracy"] - 5
        )
