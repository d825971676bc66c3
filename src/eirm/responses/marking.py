"""Scoring chosen options against a key."""

import re
from collections.abc import Collection
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, OptionError, listing
from eirm.responses.cells import ABSENT, Cells, spelling
from eirm.responses.keys import Key
from eirm.responses.labels import MISSING_TEXT
from eirm.responses.scoring import DECLARE, Scoring
from eirm.responses.states import State, occurring, recode
from eirm.responses.store import Marks

_PAIRS = (("T", "F"), ("TRUE", "FALSE"), ("Y", "N"), ("YES", "NO"))
_SEPARATORS = r"\s+OR\s+|[\s|/;,.+&()]+"


def mark(cells: Cells, key: Key, forms: Ints, scoring: Scoring) -> tuple[Ints, Marks]:
    """Return the codes (persons, items) and the marks. `forms` (persons,) indexes the key's."""
    states = scoring.states()
    tokens = [token for token in occurring(cells.tokens).tolist() if token != ABSENT]
    labels = {token: cells.vocabulary.label(token) for token in tokens}
    seen = set(labels.values()) - set(states)
    # An option may occur only as one of several marks.
    seen |= {option for label in seen if re.fullmatch("A?B?C?D?E?", label) for option in label}
    options, offered, accepted = _answers(key, cells.items, scoring.options, seen, states)
    table = np.full(256, -State.NOT_PRESENTED, dtype=np.int8)
    for token, label in labels.items():
        if label in states:
            table[token] = -states[label]
        elif label in options:
            table[token] = options.index(label)
        elif len(parts := _split(label, options)) == len(set(parts) & set(options)) > 1:
            _refuse_combined_key(cells, key, token)
            table[token] = -State.MULTIPLE
        else:
            raise _undeclared(cells, cells.tokens == token, options)
    chosen = recode(cells.tokens, table)
    _check_blanks(cells, scoring)
    right = np.zeros(chosen.shape, dtype=bool)
    for k in range(len(options)):
        picked = chosen == k
        if not offered[:, k].all() and (picked & ~offered[:, k]).any():
            raise _undeclared(cells, picked & ~offered[:, k], options)
        picked &= accepted[forms, :, k] if len(accepted) > 1 else accepted[0, :, k]
        right |= picked
    # An item that a form lacks accepts nothing there.
    merged = accepted.max(axis=0)
    same = ((accepted == merged) | ~accepted.any(axis=2, keepdims=True)).all()
    marks = Marks(np.maximum(chosen, -1), tuple(options), merged if same else None, offered)
    return np.minimum(chosen, 0) + right, marks


def _check_blanks(cells: Cells, scoring: Scoring) -> None:
    """Refuse to score as wrong, unasked, the blanks of items that many persons may not have had."""
    if scoring.omitted is not None or "" in scoring.codes() or len(cells.ids) < 50:
        return
    blanks = [token for label, token in cells.vocabulary.tokens.items() if label in MISSING_TEXT]
    share = sum(np.count_nonzero(cells.tokens == token, axis=0) for token in blanks) / len(
        cells.ids
    )
    if np.any(share > 0.4):
        raise DataError(
            f"Items {listing(cells.items[share > 0.4])} are blank for up to {np.max(share):.0%} of "
            "the persons. Pass omitted='' if they saw them, or not_presented='' if they did not."
        )


def _undeclared(cells: Cells, mask: Bools, options: list[str]) -> DataError:
    return DataError(
        f"Undeclared code {cells.point_at(mask)}. The test's options are {listing(options)}. "
        f"{DECLARE}, or list the options in options=."
    )


def _refuse_combined_key(cells: Cells, key: Key, token: int) -> None:
    """Refuse a key "AC" that persons wrote too: it may mean both, where we would accept either."""
    label = cells.vocabulary.label(token)
    for item in key.rows["item"][key.rows["key"].map(spelling) == label]:
        if "|" not in label and (cells.tokens[:, cells.items.get_loc(item)] == token).any():
            raise DataError(
                f"The key of {item!r} is {label!r}, and some persons marked just that. Write 'A|C' "
                "to accept either option, or list the combination in options= to require it."
            )


def _split(cell: str, options: Collection[str]) -> list[str]:
    """Split "A|C", "A, C" or "AC" into options."""
    label = spelling(cell)
    if label in options:
        return [label]
    parts = [spelling(part) for part in re.split(r"\|", label) if part.strip()]
    if set(parts) <= set(options):
        return parts
    parts = [spelling(part) for part in re.split(_SEPARATORS, label) if part]
    return list(label) if len(parts) == 1 and set(label) <= set(options) else parts


def _answers(
    key: Key, items: pd.Index, stated: Any, seen: set[str], states: Collection[str]
) -> tuple[list[str], Bools, Bools]:
    """Return the options, which each item offers (items, options) and each form accepts."""
    rows = key.rows
    listed = [cell or stated for cell in rows["options"]]
    known = [_known(spec, seen) for spec in listed]
    answers = [_split(cell, among) for cell, among in zip(rows["key"], known, strict=True)]
    keyed = {answer for row in answers for answer in row}
    families = [
        _family(row, keyed, seen) if spec is None else _listed(spec, row)
        for spec, row in zip(listed, answers, strict=True)
    ]
    options = list(dict.fromkeys(o for family in sorted(families, key=len)[::-1] for o in family))
    if len(options) > 127:
        raise DataError(f"A test can have 127 different options, and the key has {len(options)}.")
    if clash := [option for option in options if option in states]:
        raise OptionError(f"{listing(clash)} cannot be both an option and a code for no answer.")
    forms, names = rows["form"].factorize()
    offered = np.zeros((len(items), len(options)), dtype=bool)
    accepted = np.zeros((len(names), *offered.shape), dtype=bool)
    for form, item, row, family in zip(forms, rows["item"], answers, families, strict=True):
        if not row or not set(row) <= set(family):
            raise DataError(
                f"The key of {item!r} is {listing(row)}, which is not among its options, "
                f"{listing(family)}. Mend the key, or list the options in options=."
            )
        offered[items.get_loc(item), [options.index(option) for option in family]] = True
        accepted[form, items.get_loc(item), [options.index(answer) for answer in row]] = True
    return options, offered, accepted


def _known(spec: Any, seen: set[str]) -> list[str]:
    """Return the options that a key's cell may be made of, before all are settled."""
    if spec is None or _count(spec):
        return [*"ABCDEFGH", *(label for label in seen if len(label) > 3 and " " in label)]
    return _listed(spec, [])


def _count(spec: Any) -> int | None:
    label = spelling(spec) if np.ndim(spec) == 0 else ""
    return int(label) if label.isdecimal() and len(label) < 3 and 2 <= int(label) <= 26 else None


def _listed(spec: Any, answers: list[str]) -> list[str]:
    """Read "ABCD", "yes, no", a list, or a number of options."""
    if count := _count(spec):
        return _series(answers)[:count]
    if isinstance(spec, str) or np.ndim(spec) == 0:
        spec = str(spec).strip()
        spec = re.split(r"[,;|]" if re.search("[,;|]", spec) else r"\s+", spec)
        spec = spec[0] if len(spec) == 1 else spec
    return list(dict.fromkeys(map(spelling, spec)))


def _series(answers: Collection[str]) -> list[str]:
    if all(answer.isdecimal() for answer in answers):
        return [str(number) for number in range("0" not in answers, 27)]
    return list(ascii_uppercase)


def _family(answers: list[str], keyed: set[str], seen: set[str]) -> list[str]:
    """Infer an item's options: true and false, or a run from A or 1 with no gap past the fifth."""
    for pair in _PAIRS:
        sixth = answers == ["F"] and ("E" in keyed | seen or "T" not in keyed | seen)
        if set(answers) <= set(pair) and not sixth:
            return list(pair)
    series = _series([*answers, *(keyed & {"0"} if "".join(answers).isdecimal() else ())])
    if not set(answers) <= set(series):
        raise DataError(f"The key {listing(answers)} is no letter or number. List the options=.")
    paired = {"T", "Y", "N"} | ({"F"} if "T" in keyed and "E" not in keyed | seen else set())
    used = (keyed | seen) - paired
    count = max([2, *(at + 1 for at, option in enumerate(series[:5]) if option in used)])
    count = max(
        [count, *(at + 1 for at, option in enumerate(series[:10]) if option in keyed - paired)]
    )
    while count < len(series) and series[count] in used:
        count += 1
    return series[:count]
