"""Scoring chosen options against a key."""

import re

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, listing
from eirm.responses.builders.cells import ABSENT, RawCells
from eirm.responses.builders.declarations import Declarations
from eirm.responses.keys.key import AnswerKey
from eirm.responses.keys.options import read_options, split_marks
from eirm.responses.labels import spelling
from eirm.responses.states import State, occurring, recode
from eirm.responses.store import Choices


def mark(
    cells: RawCells, key: AnswerKey, forms: Ints, declared: Declarations
) -> tuple[Ints, Choices]:
    """Return the codes (persons, items) and the marks. `forms` (persons,) indexes the key's."""
    states, n_forms = declared.states(), key.rows["form"].nunique()
    rows = key.rows.assign(form=key.rows["form"].factorize()[0])
    rows = rows[rows["item"].isin(cells.items)]
    tokens = [token for token in occurring(cells.tokens).tolist() if token != ABSENT]
    labels = {token: cells.vocabulary.label(token) for token in tokens}
    seen = set(labels.values()) - set(states)
    # An option may occur only as one of several marks.
    seen |= {option for label in seen if re.fullmatch("A?B?C?D?E?", label) for option in label}
    options, offered, accepted = read_options(
        rows, n_forms, cells.items, declared.options, seen, states
    )
    remedy = f"or list it in options=, which are now {listing(options)}"
    table = np.full(256, -State.NOT_PRESENTED, dtype=np.int8)
    for token, label in labels.items():
        if label in states:
            table[token] = -states[label]
        elif label in options:
            table[token] = options.index(label)
        elif len(parts := split_marks(label, options)) == len(set(parts) & set(options)) > 1:
            _refuse_combined_key(cells, rows, token, options)
            table[token] = -State.MULTIPLE
        else:
            raise cells.undeclared(cells.tokens == token, remedy)
    chosen = recode(cells.tokens, table)
    right = np.zeros(chosen.shape, dtype=bool)
    for k in range(len(options)):
        picked = chosen == k
        if not offered[:, k].all() and (picked & ~offered[:, k]).any():
            raise cells.undeclared(picked & ~offered[:, k], remedy)
        picked &= accepted[forms, :, k] if len(accepted) > 1 else accepted[0, :, k]
        right |= picked
    # An item that a form lacks accepts nothing there.
    merged = accepted.max(axis=0)
    same = ((accepted == merged) | ~accepted.any(axis=2, keepdims=True)).all()
    marks = Choices(np.maximum(chosen, -1), tuple(options), merged if same else None, offered)
    return np.minimum(chosen, 0) + right, marks


def _refuse_combined_key(
    cells: RawCells, rows: pd.DataFrame, token: int, options: list[str]
) -> None:
    """Refuse a key "AC" that persons marked too: it may mean both, where we would accept either."""
    marked = set(split_marks(cells.vocabulary.label(token), options))
    for item, answer in zip(rows["item"], rows["key"].map(spelling), strict=True):
        combined = set(split_marks(answer, options)) == marked and not re.search(
            "[|/]| OR ", answer
        )
        if combined and (cells.tokens[:, cells.items.get_loc(item)] == token).any():
            raise DataError(
                f"The key of {item!r} is {answer!r}, and some persons marked just that. Write "
                "'A|C' to accept either, or list the combination in options= to require it."
            )
