"""Junk that is made in other ways than nmcil's own, as real devices give it. Each function gives lists by kind."""

import io

import numpy as np
import scipy.signal
from PIL import Image


def pictures(count, side=64, seed=0):
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j][..., None]

    def colour():
        return random.uniform(0, 255) * random.uniform(0.7, 1, 3)

    def pink():
        radius = np.hypot(*np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side)))[..., None] + 2 / side
        noise = np.fft.ifft2(
            np.fft.fft2(random.normal(size=(side, side, 3)), axes=(0, 1)) / radius**0.5, axes=(0, 1)
        )
        return 128 + 40 * noise.real / noise.real.std()

    def jpeg(values):
        Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=40)
        return np.asarray(Image.open(file))

    kinds = {
        "blank": lambda: np.ones((side, side, 3)) * colour(),
        "a covered lens": lambda: jpeg(
            random.poisson(random.uniform(1, 8), (side, side, 3)) * random.uniform(1, 4)
        ),
        "a vignetted wall": lambda: jpeg(colour() * (1 - 0.2 * (rows**2 + columns**2))),
        "shot noise": lambda: 16 * random.poisson(np.ones((side, side, 3)) * colour() / 16),
        "static": lambda: 255 * (random.random((side, side, 1)) < random.uniform(0.2, 0.8)).repeat(3, 2),
        "white noise": lambda: random.integers(256, size=(side, side, 3)),
        "pink noise": pink,
    }
    return _drawn(kinds, count, lambda values: Image.fromarray(values.clip(0, 255).astype(np.uint8)))


def sounds(count, rate=8000, seed=0):
    """int16, of 0.4 to 1.2 s."""
    random = np.random.default_rng(seed)

    def time():
        return np.arange(random.uniform(0.4, 1.2) * rate) / rate

    def level():
        return 10 ** random.uniform(1, 3.8)

    def mains():
        return 2 * np.pi * random.choice([50, 60, 100, 120]) * time()

    def filtered(*design):
        noise = scipy.signal.lfilter(*design, random.uniform(-1, 1, len(time())))
        return level() * noise / noise.std()

    kinds = {
        "silence": lambda: 0 * time() + random.integers(-40, 40),
        "dither": lambda: random.integers(-1, 2, len(time())),
        "hiss": lambda: filtered([1], [1]),
        "rumble": lambda: filtered([1], [1, -0.99]),
        "a hissing tap": lambda: filtered(*scipy.signal.butter(2, random.uniform(0.2, 0.7), "high")),
        "hum": lambda: level() * np.tanh(random.uniform(0.2, 3) * np.sin(mains())),
        "buzz": lambda: level() * scipy.signal.sawtooth(mains(), random.random()),
    }
    return _drawn(kinds, count, lambda values: np.rint(values).clip(-32767, 32767).astype(np.int16))


def series(count, real, seed=0):
    """[rows, channels], like the recordings `real` [recordings, rows, channels]."""
    random, shape, spread = np.random.default_rng(seed), real.shape[1:], real.std((0, 1))
    time = np.arange(shape[0])[:, None]
    kinds = {
        "unplugged": lambda: np.full(shape, random.choice([0, -1, real.max(), real.min()])),
        "frozen": lambda: np.ones(shape) * random.choice(random.choice(real)),
        "floating": lambda: random.uniform(-1, 1, shape) * spread * 10 ** random.uniform(-2, 0.7),
        "hum": lambda: (
            np.sign(np.sin(time * random.uniform(1.5, 3))) * spread * 10 ** random.uniform(-1, 0.3)
        ),
    }
    return _drawn(kinds, count, np.asarray)


def _drawn(kinds, count, finish):
    return {name: [finish(draw()) for _ in range(count)] for name, draw in kinds.items()}
