"""Choosing items by list, range or pattern, and persons by position, mask or id."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError, listing
from eirm.responses.labels import Names, as_list, check_distinct, fold, text_index

# A name, range, pattern or number, or a list of them; see `choose`.
Selection: TypeAlias = str | int | slice | re.Pattern[str] | Iterable["Selection"]

_NUMBERS = re.compile(r"(\d{1,9})(?:\s*(?:[-:\u2013]|to)\s*(\d{1,9}))?")


def choose(spec: Selection, names: Names, *, numbered: bool = False) -> Ints:
    """Return the positions in `names` of what `spec` asks for, in the order asked.

    `spec` is a name, a range ``"M1:M14"``, a pattern ``"M*"``, several of those joined by commas,
    a compiled regular expression, a slice of names, or a list of any of them. With `numbered`, a
    number that is no name counts from 1, so that ``"1, 6-14"`` reads as a test blueprint does.

    >>> choose("b:c, a*", Names(["a1", "a2", "b", "c"], "item")).tolist()
    [2, 3, 0, 1]
    """
    positions = np.array(_positions(spec, names, numbered), dtype=np.intp)
    if not len(positions):
        raise DataError(f"No {names.kind} matches {spec!r}. Choose from {listing(names.names)}.")
    return pd.unique(positions)


def _positions(spec: Selection, names: Names, numbered: bool) -> list[int]:
    if isinstance(spec, re.Pattern):
        return [at for at, name in enumerate(names.names) if spec.search(str(name))]
    if isinstance(spec, slice):
        first = 0 if spec.start is None else names.position(spec.start)
        last = len(names.names) - 1 if spec.stop is None else names.position(spec.stop)
        return _run(first, last, spec)[:: spec.step]
    if isinstance(spec, Iterable) and not isinstance(spec, str):
        return [at for part in spec for at in _positions(part, names, numbered)]
    at = names.get(spec)
    return _parse(str(spec).strip(), names, numbered) if at is None else [at]


def _parse(spec: str, names: Names, numbered: bool) -> list[int]:
    if re.search("[,;]", spec):
        return _positions([p for p in re.split("[,;]", spec) if p.strip()], names, numbered)
    if numbered and re.fullmatch(r"(\d+(-\d+)?\s+)+\d+(-\d+)?", spec):
        return _positions(spec.split(), names, numbered)
    for cut in re.finditer("[-:\u2013]", spec):
        first, last = names.get(spec[: cut.start()]), names.get(spec[cut.end() :])
        if first is not None and last is not None:
            return _run(first, last, spec)
    if numbered and (numbers := _NUMBERS.fullmatch(spec)):
        return _numbered(int(numbers[1]), int(numbers[2] or numbers[1]), names, spec)
    if "*" in spec or "?" in spec:
        matches = [at for at, name in enumerate(names.names) if fnmatchcase(fold(name), fold(spec))]
        return matches or [names.position(spec)]
    ends = spec.split(":") if spec.count(":") == 1 else [spec]
    return [names.position(end) for end in ends]


def _numbered(first: int, last: int, names: Names, spec: str) -> list[int]:
    if any(str(name).isdecimal() for name in names.names):
        # Items that are called by number are never also counted, or a gap would shift them.
        return _run(names.position(first), names.position(last), spec)
    if first < 1 or max(first, last) > len(names.names):
        raise DataError(f"{spec!r} is outside the test: items count from 1 to {len(names.names)}.")
    return _run(first - 1, last - 1, spec)


def _run(first: int, last: int, spec: object) -> list[int]:
    if first > last:
        raise OptionError(f"The range {spec!r} runs backwards. Name its first item first.")
    return list(range(first, last + 1))


def by_position(spec: Any, size: int, kind: str) -> Ints | None:
    """Read a mask or integer positions (from 0); return None if `spec` is neither."""
    if isinstance(spec, slice) and not isinstance(spec.start or spec.stop, str):
        return np.arange(size)[spec]
    if isinstance(spec, pd.Series) and spec.dtype.kind == "b":
        spec = spec.fillna(False).astype(bool)
    values = np.atleast_1d(spec)
    if not values.size:
        return np.empty(0, dtype=np.intp)
    if values.dtype.kind == "b" and values.shape != (size,):
        raise DataError(f"The mask has {values.size:,} entries for {size:,} {kind}.")
    if values.dtype.kind in "iu" and len(outside := values[(values < -size) | (values >= size)]):
        raise DataError(
            f"Positions {listing(outside)} are outside the {size:,} {kind}. "
            "Integers count from 0; give names as text."
        )
    return np.arange(size)[values] if values.dtype.kind in "biu" else None


def by_id(ids: Selection, persons: pd.Index) -> Ints:
    """Return the positions of the persons with these ids."""
    wanted = text_index(as_list(ids))
    check_distinct(wanted, "person ids", "Name each once, or select by position.")
    positions = persons.get_indexer(wanted)
    if (positions < 0).any():
        raise DataError(f"Unknown person ids: {listing(wanted[positions < 0])}.")
    return positions
