"""Finding windows that were cut from one recording and overlap.

Two recordings of one word or movement are alike in shape, but not in their noise. So signals are compared by
their second differences, which keep the noise and drop any offset. The signs of those are looked up as a key,
and a match is confirmed on the values.
"""

from collections.abc import Sequence

import numpy as np

_PROBES = 12  # snippets of each signal that are looked for in the others
_SNIPPET_VALUES, _KEY_BITS, _CHANNELS = 512, 32, 16
_MOST_MATCHES = 256  # a snippet that is commoner than this is a pattern, and not a place in a recording
_CORRELATION = 0.999
_TABLE = 1_048_573  # a prime


def overlapping_pairs(signals: Sequence[np.ndarray]) -> np.ndarray:
    """Index pairs [pairs, 2] of signals [steps, channels] that share about a third of their length or more."""
    details = [np.diff(_narrowed(signal), 2, axis=0) for signal in signals]
    lengths, channels = np.array([len(each) for each in details]), details[0].shape[1]
    steps = max(min(int(np.median(lengths)) // 4, _SNIPPET_VALUES // channels), 3)
    if steps * channels < 12 or lengths.max() < steps:  # so short a snippet matches by chance
        return np.zeros((0, 2), int)
    detail, ends = np.concatenate(details), lengths.cumsum()
    snippets = np.lib.stride_tricks.sliding_window_view(detail, steps, axis=0)  # [places, channels, steps]
    keys = _keys(detail.ravel() > 0, min(_KEY_BITS, steps * channels))[::channels][: len(snippets)]
    probes = np.linspace(ends - lengths, ends - steps, _PROBES, dtype=int)[:, lengths >= steps].ravel()
    pairs = [np.zeros((0, 2), int)]
    is_wanted = np.zeros(_TABLE, bool)
    is_wanted[keys[probes] % _TABLE] = True
    places = np.flatnonzero(is_wanted[keys % _TABLE])  # so that few are left to sort
    places = places[np.argsort(keys[places], kind="stable")]
    sorted_keys = keys[places]
    for some in np.array_split(probes, 1 + len(probes) // 256):
        some = some[np.count_nonzero(snippets[some], axis=(1, 2)) >= steps * channels / 2]
        first, last = (np.searchsorted(sorted_keys, keys[some], side) for side in ("left", "right"))
        counts = np.where(last - first <= _MOST_MATCHES, last - first, 0)
        found = places[np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)]
        matches = np.stack([np.repeat(some, counts), found], axis=1)
        owners = np.searchsorted(ends, matches, "right")
        is_other = owners[:, 0] != owners[:, 1]
        pairs.append(owners[is_other][_are_equal(*(snippets[each] for each in matches[is_other].T))])
    return np.unique(np.concatenate(pairs), axis=0)


def _narrowed(signal: np.ndarray) -> np.ndarray:
    """A frame of many channels is summed into a few, so that a key spans several steps."""
    if signal.shape[1] <= _CHANNELS:
        return signal.astype(np.float32)
    starts = np.arange(_CHANNELS) * signal.shape[1] // _CHANNELS
    return np.add.reduceat(signal, starts, axis=1, dtype=np.float32)


def _keys(bits: np.ndarray, length: int) -> np.ndarray:
    """For each place, the `length` bits from there on as one number."""
    keys, width = np.pad(bits, (0, _KEY_BITS)).astype(np.uint32), 1
    while width < length:
        keys, width = keys[:-width] | keys[width:] << np.uint32(width), 2 * width
    return keys & np.uint32(2**length - 1)


def _are_equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether snippets [count, channels, steps] are the same, but for a gain in each channel."""
    norms = np.linalg.norm(a, axis=2) * np.linalg.norm(b, axis=2)
    return ((a * b).sum(2) >= _CORRELATION * norms).all(1) & (a.any(2) == b.any(2)).all(1)
