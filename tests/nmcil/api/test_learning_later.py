"""What `learn` does with samples that the run has met, and with very few."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support.tiny import contents, stripes, train_tiny

import nmcil
from nmcil.data import sample_fingerprints

QUICK = {"backbone": "mlp", "width": 32, "epochs": 4, "learning_rate": 0.01, "memory": 200}


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def sides(run):
    held_out = [np.concatenate([part.x for part in run.held_out(split)]) for split in ("validation", "test")]
    return [
        run._trained_fingerprints().tolist(),
        *(sample_fingerprints(x).view(np.int64).tolist() for x in held_out),
    ]


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for index in range(60):
        save(
            tmp_path / "photos" / ("cat", "dog")[index % 2] / f"{index}.png",
            random.integers(0, 256, (12, 12), np.uint8),
        )
    return tmp_path / "photos"


@pytest.mark.parametrize("method", ["alade", "er", "ridge"])
def test_a_sample_keeps_its_side_and_counts_once(tmp_path, photos, method):
    run, random = train_tiny(tmp_path / "run", photos, method=method, **QUICK), np.random.default_rng(1)
    before = sides(run)
    for round_ in range(3):
        save(photos / "cat" / f"0-{round_}.png", random.integers(0, 256, (12, 12), np.uint8))
        run = nmcil.learn(run, photos, update=True, quiet=True)
    trained, validation, test = sides(run)
    assert [validation, test] == before[1:] and not set(trained) & {*validation, *test}
    assert len(set(trained)) == len(before[0]) + 3
    if method != "er":  # whose reservoir lets samples go, which may then come again
        assert len(trained) == len(run.exemplars()[0]) == len(set(trained))


def test_new_shots_of_old_scenes_join_their_side(tmp_path, photos):
    run, random = train_tiny(tmp_path / "run", photos, **QUICK), np.random.default_rng(1)
    tested = set(run.test_samples().names)
    for path in photos.rglob("*.png"):
        again = (np.asarray(Image.open(path)) + random.normal(0, 2, (12, 12))).clip(0, 255).astype(np.uint8)
        save(tmp_path / "later" / path.relative_to(photos), again)
    run = nmcil.learn(run, tmp_path / "later", update=True, quiet=True)
    assert set(run.test_samples().names) == tested | {name.replace("photos", "later") for name in tested}


def test_known_samples_under_a_new_name_or_with_nothing_new_are_refused(tmp_path, photos):
    run = train_tiny(tmp_path / "run", photos, **QUICK)
    before = contents(run.path)
    with pytest.raises(nmcil.InputError, match=r"'kitten' are copies .* as 'cat'"):
        nmcil.learn(run, shutil.copytree(photos / "cat", tmp_path / "kitten"), quiet=True)
    with pytest.raises(nmcil.InputError, match=r"'dog' are copies .* as 'cat'"):
        nmcil.learn(run, shutil.copytree(photos / "cat", tmp_path / "dog"), update=True, quiet=True)
    with pytest.raises(nmcil.InputError, match="nothing new"):
        nmcil.learn(run, photos, update=True, quiet=True)
    assert contents(run.path) == before


@pytest.mark.parametrize("method", ["alade", "icarl", "derpp"])
def test_a_few_samples_add_an_output_and_leave_the_old_ones_as_they_are(tmp_path, method):
    run = train_tiny(tmp_path, stripes(range(6)), method=method, **QUICK | {"width": 64, "max_spikes": 7})
    x = torch.from_numpy(run.input.preprocess(run.test_samples().x))
    result = nmcil.learn(run, stripes([7], count=5), quiet=True)
    torch.testing.assert_close(nmcil.Run(tmp_path).network()(x)[..., :6], run.network()(x))
    assert not result["worse"] and result["tasks"][-1]["new_accuracy"] >= 70
    assert nmcil.learn(run, stripes([8, 9]), quiet=True).metrics["last_accuracy"] >= 80


def test_the_interval_counts_a_burst_once(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(0, 250, (40, 12, 12)).repeat(5, axis=0) + random.integers(0, 5, (200, 12, 12))
    run = train_tiny(tmp_path, (x, np.arange(200) // 100), **QUICK)
    result = nmcil.evaluate(run)
    assert (result["samples"], run.metrics["tasks"][-1]["independent_samples"]) == (40, 8)
    assert result["interval"][1] - result["interval"][0] > 45
