"""From raw cells to scores and states."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError
from eirm.responses.cells import ABSENT, MISSING_TEXT, Cells, spelling
from eirm.responses.states import BYTES, State, occurring, recode

_WORDS = {
    **dict.fromkeys(("FALSE", "N", "NO", "INCORRECT", "WRONG"), 0),
    **dict.fromkeys(("TRUE", "Y", "YES", "CORRECT", "RIGHT"), 1),
}
_DECLARE = "Declare it with omitted=, not_reached=, not_presented= or multiple="


@dataclass(frozen=True, eq=False)
class Scoring:
    """How to read cells. `Responses.from_wide` describes the fields."""

    omitted: Any = ()
    not_reached: Any = ()
    not_presented: Any = ()
    multiple: Any = ()
    policy: Mapping[str, str] = field(default_factory=dict)
    max_score: Any = None

    def declared(self, blank: State) -> dict[str, State]:
        """Return the state of each special cell; `blank` is that of an undeclared blank."""
        states: dict[str, State] = {}
        for state in list(State)[1:]:
            codes = getattr(self, state.name.lower())
            many = isinstance(codes, Iterable) and not isinstance(codes, str)
            for label in map(spelling, codes if many else [codes]):
                if states.setdefault(label, state) != state:
                    raise OptionError(f"The code {label!r} is declared for two states. Keep one.")
        return dict.fromkeys(MISSING_TEXT, states.get("", blank)) | states


def read_scores(cells: Cells, scoring: Scoring) -> tuple[Ints, Ints]:
    """Return the codes (persons, items) and highest scores (items,) of cells that hold scores."""
    declared = scoring.declared(State.NOT_PRESENTED)
    named = _WORDS | cells.vocabulary.ranks
    table = BYTES.copy()
    table[ABSENT] = -State.NOT_PRESENTED
    low, high = cells.tokens.min(), cells.tokens.max()
    for token in range(2) if low >= 0 and high <= 1 else occurring(cells.tokens).tolist():
        label = cells.vocabulary.label(token)
        if token == ABSENT:
            continue
        if label in declared:
            table[token] = -declared[label]
        elif token < 0 and label in named:
            table[token] = named[label]
        elif token < 0:
            raise DataError(f"Undeclared code {cells.point_at(cells.tokens == token)}. {_DECLARE}.")
    codes = recode(cells.tokens, table)
    highest = np.ones(codes.shape[1], int) if codes.max() <= 1 else np.maximum(codes.max(axis=0), 1)
    if scoring.max_score is not None:
        highest = np.broadcast_to(scoring.max_score, highest.shape)
    return codes, highest.astype(int)
