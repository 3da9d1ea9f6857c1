"""The default microphone, as a stream."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hw_sim.errors import InputError
from nmcil.data.resampling import resampled

PIECE_SECONDS = 0.04


def microphone_pieces(rate: int) -> Iterator[np.ndarray]:
    """Mono int16 at `rate`, until Ctrl-C. It records at the device's own rate, which every driver can."""
    try:
        import sounddevice
    except (ImportError, OSError) as error:
        raise InputError(
            "A microphone needs an extra and PortAudio. Run `pip install 'nmcil[microphone]'`, and on Debian "
            "`apt-get install libportaudio2`."
        ) from error
    try:
        with suppress(KeyboardInterrupt), sounddevice.InputStream(channels=1, dtype="int16") as stream:
            own_rate = round(stream.samplerate)

            def pieces() -> Iterator[np.ndarray]:
                while True:
                    yield stream.read(round(PIECE_SECONDS * own_rate))[0][:, 0].astype(np.float64)

            for piece in resampled(pieces(), own_rate, rate):
                yield np.rint(piece).clip(-32768, 32767).astype(np.int16)
    except sounddevice.PortAudioError as error:
        raise InputError(
            f"The microphone cannot be opened: {error}. Check that one is plugged in."
        ) from error
