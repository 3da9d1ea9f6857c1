import pytest
from support.networks import backbones, image_format, random_network, save_run

import nmcil


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Keeps ./runs of the checkout out of every test."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """Two tasks, really trained. Tests must not write into it."""
    out = tmp_path_factory.mktemp("trained") / "digits"
    return nmcil.train("digits", out=out, width=4, tasks=2, epochs=2, stage2_epochs=5, quiet=True)


@pytest.fixture
def run(tmp_path):
    """Two small random residual extractors."""
    form = image_format(color_mode="L")
    return save_run(tmp_path / "run", random_network(backbones("resnet8", form, 2), form), form)
