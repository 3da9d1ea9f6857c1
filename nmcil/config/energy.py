"""Energies as people type them."""

import re
import unicodedata

from hw_sim.errors import InputError

_PREFIXES = {"": 0, "m": -3, "u": -6, "\N{GREEK SMALL LETTER MU}": -6, "n": -9, "p": -12}
_PATTERN = re.compile(rf"(\d+\.?\d*|\.\d+)(?:[eE]([-+]?\d{{1,2}}))?\s*([{''.join(_PREFIXES)}]?)[Jj]")


def parse_energy(text: object) -> float:
    """Joules from `50uJ`, `50 µJ` or `0.05mJ`. A bare number is refused: it could be any of them."""
    match = _PATTERN.fullmatch(unicodedata.normalize("NFKC", str(text)).strip())
    if not match or not float(match[1]):
        raise InputError(
            f"Cannot read '{text}' as an energy. Give a number above zero and a unit (J, mJ, uJ, nJ or pJ), "
            "as in 50uJ or 0.05mJ."
        )
    return float(f"{match[1]}e{int(match[2] or 0) + _PREFIXES[match[3]]}")
