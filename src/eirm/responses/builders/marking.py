"""Scoring against a key: the options that each item offers, accepts and was given."""

import re
from collections.abc import Collection, Iterable
from string import ascii_uppercase

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, OptionError, listing
from eirm.numerics.cells import Cells
from eirm.responses.builders.cells import ABSENT, RawCells
from eirm.responses.keys import AnswerKey
from eirm.responses.labels import spelling
from eirm.responses.states import State, occurring, recode
from eirm.responses.store import Choices


def mark(cells: RawCells, key: AnswerKey, forms: Ints) -> tuple[Cells, Choices]:
    """Return the codes (persons, items) and the marks. `forms` (persons,) indexes the key's."""
    states = cells.declared.states()
    rows = key.rows.assign(form=key.rows["form"].factorize()[0])
    rows = rows[rows["item"].isin(cells.items.difference(key.scored))]
    tokens = [token for token in occurring(cells.tokens).tolist() if token != ABSENT]
    labels = {token: cells.vocabulary.label(token) for token in tokens}
    seen = set(labels.values()) - set(states)
    # An option may occur only as one of several marks.
    seen |= {option for label in seen if re.fullmatch("A?B?C?D?E?", label) for option in label}
    options, offered, accepted = _read_options(cells, rows, key.rows["form"].nunique(), seen)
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
    right = chosen >= len(options)  # nowhere yet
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
        if re.search("[|/]| OR ", answer) or set(split_marks(answer, options)) != marked:
            continue
        if (cells.tokens[:, cells.items.get_loc(item)] == token).any():
            raise DataError(
                f"The key of {item!r} is {answer!r}, and some persons marked just that. Write "
                "'A|C' to accept either, or list the combination in options= to require it."
            )


_PAIRS = (("T", "F"), ("TRUE", "FALSE"), ("Y", "N"), ("YES", "NO"))
_SEPARATORS = r"\s+OR\s+|[\s|/;,.+&()]+"


def split_marks(cell: str, options: Collection[str]) -> list[str]:
    """Split "A|C", "A, C" or "AC" into options."""
    label = spelling(cell)
    if label in options:
        return [label]
    parts = [spelling(part) for part in re.split(r"\|", label) if part.strip()]
    if set(parts) <= set(options):
        return parts
    parts = [spelling(part) for part in re.split(_SEPARATORS, label) if part]
    return list(label) if len(parts) == 1 and set(label) <= set(options) else parts


def _read_options(
    cells: RawCells, rows: pd.DataFrame, n_forms: int, seen: set[str]
) -> tuple[list[str], Bools, Bools]:
    """Return the options, which each item offers (items, options) and each form accepts.

    `rows` are those of an `AnswerKey`, with the forms numbered from 0.
    """
    items, states = cells.items, cells.declared.states()
    listed = [cell or cells.declared.options for cell in rows["options"]]
    known = [_known(spec, seen) for spec in listed]
    answers = [split_marks(cell, among) for cell, among in zip(rows["key"], known, strict=True)]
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
    offered = np.zeros((len(items), len(options)), dtype=bool)
    accepted = np.zeros((n_forms, *offered.shape), dtype=bool)
    for form, item, row, family in zip(rows["form"], rows["item"], answers, families, strict=True):
        if not row or not set(row) <= set(family):
            raise DataError(
                f"The key of {item!r} is {listing(row)}, which is not among its options, "
                f"{listing(family)}. Mend the key, or list the options in options=."
            )
        offered[items.get_loc(item), [options.index(option) for option in family]] = True
        accepted[form, items.get_loc(item), [options.index(answer) for answer in row]] = True
    return options, offered, accepted


def _known(spec: object, seen: set[str]) -> list[str]:
    """Return the options that a key's cell may be made of, before all are known."""
    if spec is None or _count(spec):
        return [*"ABCDEFGH", *(label for label in seen if len(label) > 3 and " " in label)]
    return _listed(spec, [])


def _count(spec: object) -> int | None:
    label = spelling(spec) if np.isscalar(spec) else ""
    return int(label) if label.isdecimal() and len(label) < 3 and 2 <= int(label) <= 26 else None


def _listed(spec: object, answers: list[str]) -> list[str]:
    """Read "ABCD", "yes, no", a list, or a number of options."""
    if count := _count(spec):
        return _series(answers)[:count]
    if isinstance(spec, str) or not isinstance(spec, Iterable):
        line = str(spec).strip()
        parts = re.split(r"[,;|]" if re.search("[,;|]", line) else r"\s+", line)
        spec = parts[0] if len(parts) == 1 else parts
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
        raise DataError(
            f"The key {listing(answers)} is no letter or number. List the options=, or write 'A|C' "
            "for several answers, 'void' to leave the item out or 'scored' if it holds scores."
        )
    paired = {"T", "Y", "N"} | ({"F"} if "T" in keyed and "E" not in keyed | seen else set())
    used = (keyed | seen) - paired
    certain = used.intersection(series[:5]) | (keyed - paired).intersection(series[:10])
    count = max([2, *(series.index(option) + 1 for option in certain)])
    while count < len(series) and series[count] in used:
        count += 1
    return series[:count]
