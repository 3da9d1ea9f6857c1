import socket

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch, request):
    """No test sees the user's data, cache or network."""
    home = request.getfixturevalue("real_data") if "real_data" in request.fixturenames else None
    monkeypatch.setenv("NMCIL_DATA", str(home or tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))

    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", offline)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def save_image():
    def save(path, image, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
        return path

    return save


@pytest.fixture
def image_folder(rng, save_image):
    """Writes `count` random 8x8 colour images into each of the folders named."""

    def write(root, *folders, count=5):
        for folder in folders:
            for i in range(count):
                save_image(root / folder / f"{i}.png", rng.integers(0, 256, (8, 8, 3), dtype=np.uint8))
        return root

    return write


@pytest.fixture
def events(rng):
    """Makes random events that reach the last row and column of a square sensor."""

    def make(count=200, side=34):
        x, y = rng.integers(0, side, (2, count))
        x[0] = y[0] = side - 1
        return {"x": x, "y": y, "t": np.sort(rng.integers(0, 300_000, count)), "p": rng.integers(0, 2, count)}

    return make
