"""Pieces of English that the report's sentences share."""

from collections.abc import Iterable

SIZES = {"A": "negligible", "B": "moderate", "C": "large"}


def joined(names: Iterable[object], most: int = 12) -> str:
    """Name things as a sentence would.

    >>> joined("abc"), joined("abcd", most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    words = [str(name) for name in names]
    *first, last = words if len(words) <= most else [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(first)} and {last}" if first else last


def counted(n: int, noun: str) -> str:
    """Write a count with its noun.

    >>> counted(1, "item"), counted(1200, "item")
    ('1 item', '1,200 items')
    """
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def number(count: int | str) -> str:
    """Write what `Sample.count` gave."""
    return count if isinstance(count, str) else f"{count:,}"
