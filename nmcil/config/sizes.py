"""Amounts of memory and counts, as people type them."""

import re
import unicodedata
from decimal import Decimal

from hw_sim.errors import InputError

_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
# Thousands may be set apart. A comma before fewer digits could be a decimal one, and is refused.
_NUMBER = r"([1-9]\d{0,2}(?:[,_ ]\d{3}){1,5}|(?:\d{1,18}(?:\.\d*)?|\.\d+)(?:e\+?\d{1,2})?)"
_BYTES = re.compile(rf"{_NUMBER}\s*(?:([kmg]i?)?(?:b|bytes?)?)")
_COUNT = re.compile(rf"{_NUMBER}\s*([kmg])?")


def parse_bytes(text: object) -> int:
    """Bytes from `256kB`, `64K`, `1 MiB` or `65536`. Only KiB and MiB count in 1,024s, so a doubt errs small."""
    return _parse(text, _BYTES, "an amount of memory", "65536, 64kB, 64KiB or 1.5MB")


def parse_count(text: object) -> int:
    return _parse(text, _COUNT, "a count", "5000000, 5M or 250k")


def _parse(text: object, pattern: re.Pattern[str], noun: str, examples: str) -> int:
    match = pattern.fullmatch(unicodedata.normalize("NFKC", str(text)).strip().lower())
    amount = Decimal(re.sub("[,_ ]", "", match[1])) * _PREFIXES[match[2] or ""] if match else Decimal(0)
    # "64.000" is 64,000 to many, and "1,024kB" is 1.024 kB to the same people.
    if not match or amount < 1 or re.fullmatch(r"\d+\.\d{3} ?|\d+,\d{3} ?[kmg].*", match[0].rstrip("bytes")):
        raise InputError(f"Cannot read '{text}' as {noun}. Give one above zero, as in {examples}.")
    return int(amount)
