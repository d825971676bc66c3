"""What became of a response, and how each state is scored."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from eirm.arrays import Ints
from eirm.errors import OptionError, check_choice
from eirm.numerics.cells import Cells, SparseCells, compact


class State(IntEnum):
    """Why a cell holds a score or does not: the values of `Responses.states`.

    Examples
    --------
    >>> import eirm
    >>> (eirm.Responses.from_wide([[9, 1]], omitted=9).states == State.OMITTED).tolist()
    [[True, False]]
    """

    ANSWERED = 0
    NOT_PRESENTED = 1
    OMITTED = 2
    NOT_REACHED = 3
    MULTIPLE = 4


DEFAULT_POLICY = {
    "not_presented": "missing",
    "omitted": "wrong",
    "not_reached": "wrong",
    "multiple": "wrong",
}

# Every int8, ordered so that a negative value indexes its own entry.
BYTES = np.arange(256, dtype=np.uint8).view(np.int8)


def changed_policy(policy: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
    """Return `policy` with the checked `changes`."""
    if not isinstance(changes, Mapping):
        raise OptionError("policy= takes a mapping, such as {'not_reached': 'missing'}.")
    for state, treatment in changes.items():
        check_choice("state", state, DEFAULT_POLICY)
        check_choice(f"policy for {state}", treatment, ("wrong", "missing"))
    return {**policy, **changes}


def apply_policy(codes: Cells, policy: Mapping[str, str]) -> Cells:
    """Turn codes (a score, or minus a `State`) into scores with -1 for missing."""
    table = BYTES.copy()
    for state, treatment in policy.items():
        table[-State[state.upper()]] = 0 if treatment == "wrong" else -1
    scores = recode(codes, table)
    return compact(scores, -1) if isinstance(scores, SparseCells) else scores


def recode(codes: Cells, table: Ints) -> Cells:
    """Return ``table[codes]`` for int8 codes and 256 int8 entries; `codes` itself if unchanged."""
    if isinstance(codes, SparseCells):
        return SparseCells(codes.filled, table[codes.values], table[int(codes.empty)])
    used = np.arange(int(codes.min(initial=0)), int(codes.max(initial=0)) + 1)
    if np.array_equal(table[used], used):
        return codes
    # Unlike indexing, this does not widen every code to eight bytes first.
    recoded = bytearray(np.ascontiguousarray(codes).data).translate(table.astype(np.int8).tobytes())
    return np.frombuffer(recoded, np.int8).reshape(codes.shape)


def occurring(codes: Cells) -> Ints:
    """Return the distinct values of an int8 array, ascending."""
    if isinstance(codes, SparseCells):
        codes = np.append(codes.values, codes.empty)
    flat, step = codes.reshape(-1).view(np.uint8), 1 << 18
    rest = (flat[start : start + step].tobytes() for start in range(0, flat.size, step))
    seen: set[int] = set()
    for block in rest:
        seen.update(block.translate(None, bytes(seen)))
    return np.sort(BYTES[sorted(seen)])
