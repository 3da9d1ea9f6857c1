import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.tiny import train_tiny
from torch.nn import functional

from nmcil.execution.kernels import dense, parts, team


@pytest.fixture(autouse=True)
def helped_on_a_busy_machine_too(monkeypatch):
    monkeypatch.setattr(team, "SHORT_JOB", 0)


@pytest.fixture
def two_threads(monkeypatch):
    """Even tiny work is cut in two, on any machine."""
    monkeypatch.setattr(parts, "SMALLEST_PART", 10)
    monkeypatch.setattr(parts, "usable_cores", lambda: 2)
    with parts._torch_on(2):
        yield


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_results_do_not_depend_on_whether_the_parts_run_side_by_side(
    two_threads, monkeypatch, tmp_path, precision
):
    weights, called = [], []
    for helped in (True, False):
        if not helped:
            monkeypatch.setattr(team._Team, "call_helpers", lambda _, count: called.append(count))
        run = train_tiny(tmp_path / str(helped), backbone="resnet8", width=4, precision=precision)
        weights.append(run.network().state_dict())
    assert set(called) == {1}
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert torch.get_num_threads() == 2


def test_layers_in_parts_equal_torchs(two_threads):
    torch.manual_seed(0)
    images, kernel, matrix = (
        torch.randn(shape, requires_grad=True) for shape in [(5, 7, 6, 3), (4, 3, 3, 2), (9, 4)]
    )
    sliding = (2, 1), (1, 0), (1, 2)

    def with_gradients(result):
        return result, *torch.autograd.grad(result.square().sum(), (images, kernel, matrix))

    with parts.own_threads():
        ours = with_gradients(dense.multiply(dense.convolve(images, kernel, sliding), matrix))
    maps = functional.conv2d(images.movedim(3, 1), kernel, None, *sliding).movedim(1, 3)
    torch.testing.assert_close(ours, with_gradients(maps @ matrix.T), rtol=1e-4, atol=1e-3)


@team.shared_kernel
def count_up(counts, scratch_size, part, parts):
    scratch = np.ones(scratch_size)
    counts[part] += scratch[part % scratch_size]


def test_each_part_runs_once_whoever_brings_the_job():
    def jobs(parts):
        counts = np.zeros(parts)
        for _ in range(3000):
            count_up(parts, counts, 2000)
        return counts.tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(jobs, (2, 5))) == [[3000] * 2, [3000] * 5]


@pytest.mark.parametrize(("share", "size", "helped"), [(1, 10, True), (0.5, 10, False), (0.5, 1000, True)])
def test_short_jobs_get_no_helper_while_other_programs_take_the_core(monkeypatch, share, size, helped):
    clock, called = SimpleNamespace(monotonic=lambda: now, thread_time=lambda: share * now), []
    monkeypatch.setattr(team, "time", clock)
    monkeypatch.setattr(team, "SHORT_JOB", 100)
    monkeypatch.setattr(team._Team, "call_helpers", lambda _, count: called.append(count))
    now = 0
    monkeypatch.setattr(team._team(os.getpid()), "load", team._LoadMonitor())
    now, counts = 0.5, np.zeros(size)
    count_up(2, counts, 1)
    assert counts.sum() == 2 and bool(called) == helped


def test_an_error_in_a_part_is_raised():
    with pytest.raises(ZeroDivisionError):
        team.in_parts(2, lambda part, _: 1 / (1 - part))
    with pytest.raises(MemoryError):
        count_up(2, np.zeros(2), 2**55)


def test_omp_num_threads_limits_the_parts():
    code = "from nmcil.execution.kernels import parts; print(parts.part_count(10**9))"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"
