"""From raw cells to scores and states."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError, check_choice, listing, warn
from eirm.responses.cells import ABSENT, Cells, spelling
from eirm.responses.labels import MISSING_TEXT, Names
from eirm.responses.states import BYTES, State, occurring, recode

_WORDS = {
    **dict.fromkeys(("FALSE", "N", "NO", "INCORRECT", "WRONG"), 0),
    **dict.fromkeys(("TRUE", "Y", "YES", "CORRECT", "RIGHT"), 1),
}
STATE_WORDS = {state.name.replace("_", " "): state for state in list(State)[1:]}
DECLARE = "Declare it in omitted=, not_reached=, not_presented= or multiple="


@dataclass(frozen=True, eq=False)
class Scoring:
    """How to read cells. `Responses.from_wide` describes the fields."""

    key: Any = None
    options: Any = None
    form: str | None = None
    arranged: str | None = None
    omitted: Any = None
    not_reached: Any = None
    not_presented: Any = None
    multiple: Any = None
    policy: Mapping[str, str] = field(default_factory=dict)
    max_score: Any = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Scoring":
        """Check the names of keyword arguments, and collect them."""
        for name in options:
            check_choice("option", name, [f.name for f in fields(cls)])
        scoring = cls(**options)
        check_choice("arrangement", scoring.arranged, (None, "by_position", "by_item"))
        keyed = [name for name in ("options", "form", "arranged") if options.get(name) is not None]
        if keyed and scoring.key is None:
            raise OptionError(f"{keyed[0]}= describes an answer key. Pass key= too.")
        if scoring.key is not None and scoring.max_score is not None:
            raise OptionError("A key scores items 0 or 1, so max_score= cannot go with it.")
        return scoring

    def codes(self) -> dict[str, State]:
        """Return the state of each code that the user declared."""
        states: dict[str, State] = {}
        for state in STATE_WORDS.values():
            codes = getattr(self, state.name.lower())
            many = isinstance(codes, Iterable) and not isinstance(codes, str)
            for label in map(spelling, () if codes is None else codes if many else [codes]):
                if states.setdefault(label, state) != state:
                    raise OptionError(f"The code {label!r} is declared for two states. Keep one.")
        return states

    def states(self) -> dict[str, State]:
        """Return the state of every special cell: declared codes, blanks and the states' names."""
        codes = self.codes()
        unanswered = self.key is not None and self.omitted is None
        blank = codes.get("", State.OMITTED if unanswered else State.NOT_PRESENTED)
        return dict.fromkeys(MISSING_TEXT, blank) | STATE_WORDS | codes


def read_scores(cells: Cells, scoring: Scoring) -> tuple[Ints, Ints]:
    """Return the codes (persons, items) and highest scores (items,) of cells that hold scores."""
    states = scoring.states()
    binary = cells.tokens.view(np.uint8).max() <= 1
    tokens = [0, 1] if binary else occurring(cells.tokens).tolist()
    labels = {token: cells.vocabulary.label(token) for token in tokens if token != ABSENT}
    answers = {token: label for token, label in labels.items() if label not in states}
    named = _named_scores(answers, cells.vocabulary.orders, states)
    table = BYTES.copy()
    table[ABSENT] = -State.NOT_PRESENTED
    for token, label in labels.items():
        if label in states:
            table[token] = -states[label]
        elif label in named:
            table[token] = named[label]
        elif token < 0:
            raise DataError(
                f"Undeclared code {cells.point_at(cells.tokens == token)}. Scores are whole "
                f"numbers from 0. {DECLARE}; pass key= if these are options, or items= if the "
                "column is no item."
            )
    codes = recode(cells.tokens, table)
    return codes, _highest(cells, codes, sorted({int(table[t]) for t in answers}), scoring)


def _named_scores(
    answers: dict[int, str], orders: set[tuple[str, ...]], states: dict[str, State]
) -> dict[str, int]:
    """Return the score of each text label: its rank in an ordered column, or yes and no."""
    ranks: dict[str, int] = {}
    for order in orders:
        levels = [label for label in order if label not in states]
        for rank, label in enumerate(() if all(map(str.isdecimal, levels)) else levels):
            if ranks.setdefault(label, rank) != rank:
                raise DataError(f"The items rank {label!r} differently. Recode them as numbers.")
    words = {label: _WORDS[label] for label in answers.values() if label in _WORDS}
    # A lone "N" among numbers is more likely a code for "not reached" than a score.
    lone = len(set(words.values())) == 1 and max(answers) >= 0
    return ranks if lone else words | ranks


def _highest(cells: Cells, codes: Ints, used: list[int], scoring: Scoring) -> Ints:
    """Return each item's highest score, refusing numbers that look like missing codes."""
    n_items = codes.shape[1]
    highest = np.ones(n_items, int)
    if used and used[-1] > 1:
        highest = np.maximum(codes.max(axis=0), highest)
    if scoring.max_score is not None:
        highest = limit = _stated(scoring.max_score, highest, Names(cells.items, "item"))
    else:
        gaps = [high for low, high in zip([0, *used], used, strict=False) if high > max(low + 1, 5)]
        limit = np.full(n_items, min(gaps, default=128) - 1)
        if used and used[0] > 0 and used[-1] > 1 and not gaps:
            warn(
                f"The responses are {listing(used)}, with no 0, and are read as scores. Pass key= "
                "if they are options, or max_score= to confirm them."
            )
    if used and used[-1] > limit.min() and (beyond := codes > limit).any():
        raise DataError(
            f"Undeclared code {cells.point_at(beyond)}. {DECLARE}, or raise max_score= if it is a "
            "score."
        )
    return highest


def _stated(max_score: Any, observed: Ints, items: Names) -> Ints:
    """Read one highest score, one per item, or a mapping for some items."""
    stated: Any = max_score
    if hasattr(max_score, "items"):
        stated = observed.tolist()
        for item, score in max_score.items():
            stated[items.position(item)] = score
    stated = np.asarray(stated)
    if stated.shape not in ((), observed.shape) or not np.isin(stated, np.arange(1, 128)).all():
        raise OptionError("max_score= takes a whole number from 1 to 127, or one for each item.")
    return np.broadcast_to(stated, observed.shape).astype(int)


def mark_not_reached(codes: Ints, positions: Ints | None) -> None:
    """Turn the omits after each person's last mark into not reached, in place."""
    step = max(1, 250_000 // codes.shape[1])
    for start in range(0, len(codes), step):
        block = codes[start : start + step]
        order: Any = np.arange(1, codes.shape[1] + 1, dtype=np.int32)
        order = order if positions is None else positions[start : start + step]
        last = (((block >= 0) | (block == -State.MULTIPLE)) * order).max(axis=1, keepdims=True)
        block[(block == -State.OMITTED) & (order > last)] = -State.NOT_REACHED
