"""Putting users' names and counts into our sentences."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a name cannot steer a terminal or a page."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def some_of(names: Sequence[str], shown: int = 4) -> str:
    """The first few names, and how many more there are."""
    first = ", ".join(names[:shown])
    return f"{first} and {len(names) - shown} more" if len(names) > shown else first


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun if count == 1 else noun + ('es' if noun.endswith('s') else 's')}"
