"""The last step of reading wide and long data alike: scoring the cells into a `ResponseStore`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import OptionError, listing
from eirm.numerics.cells import Cells, compact, subset, with_items
from eirm.responses.builders.blanks import check_blanks, with_not_reached
from eirm.responses.builders.cells import RawCells
from eirm.responses.builders.forms import holds_positions, person_forms, presented, to_items
from eirm.responses.builders.marking import mark
from eirm.responses.builders.property_tables import align, joined
from eirm.responses.builders.scores import read_scores, stated_scores
from eirm.responses.coding import ResponseCoding
from eirm.responses.keys import AnswerKey
from eirm.responses.properties import clean_table
from eirm.responses.states import DEFAULT_POLICY, State, changed_policy
from eirm.responses.store import Choices, ResponseStore, check_size

_SCRAMBLED = "The forms order options differently, so the chosen options are not compared."


def assemble(
    cells: RawCells,
    persons: pd.DataFrame,
    item_table: pd.DataFrame | None,
    aliases: Mapping[str, str],
    *,
    wide: bool,
    positions: Cells | None = None,
) -> ResponseStore:
    """Score `cells`. Voided items are left out."""
    policy = changed_policy(DEFAULT_POLICY, cells.declared.policy)
    key, marks, left_out, blueprint = cells.declared.key, None, [], cells.items
    if key is None:
        items = align(item_table, cells.items, "item")
        codes, highest, coding = read_scores(cells, stated_scores(cells))
    else:
        forms = person_forms(key, persons, cells.ids, cells.declared.form)
        if wide and holds_positions(key, cells.items, cells.declared.arranged):
            cells = to_items(cells, key, forms)
        key, blueprint = key.restricted(cells.items), cells.items
        if positions is None and (key.has_forms or key.ordered):
            cells, positions = presented(cells, key, forms)
        kept = np.flatnonzero(~cells.items.isin(key.voided))
        check_size(len(cells.ids), len(kept))
        if len(key.voided):
            left_out.append(("items", len(key.voided), f"voided: {', '.join(key.voided)}"))
            positions = None if positions is None else subset(positions, None, kept)
        stated, cells = stated_scores(cells)[kept], check_blanks(cells.take(kept))
        items = joined(key.properties.iloc[kept], align(item_table, cells.items, "item"))
        codes, highest, coding, marks = _by_key(cells, key, forms, stated)
    # Data that have their own code for not reached are trusted.
    inferred = cells.declared.not_reached is None and bool(codes.min() <= -State.OMITTED)
    inferred = inferred and not (codes == -State.NOT_REACHED).any()
    if inferred:
        codes = with_not_reached(codes, positions)
    (persons, person_notes), (items, item_notes) = clean_table(persons), clean_table(items)
    scrambled = [_SCRAMBLED] if marks is not None and marks.accepted is None else []
    return ResponseStore(
        codes=compact(codes, -State.NOT_PRESENTED),
        ids=cells.ids,
        items=cells.items,
        blueprint=blueprint,
        max_scores=highest,
        person_table=persons,
        item_table=items,
        policy=policy,
        coding=coding,
        marks=marks,
        positions=positions,
        aliases=aliases,
        left_out=tuple(left_out),
        notes=(*person_notes, *item_notes, *scrambled),
        not_reached_inferred=inferred,
    )


def _by_key(
    cells: RawCells, key: AnswerKey, forms: Ints, stated: Ints
) -> tuple[Cells, Ints, ResponseCoding, Choices | None]:
    """Mark the keyed items and read the others' scores. Return what `ResponseStore` takes."""
    scored = cells.items.isin(key.scored)
    if scored.all():
        return *read_scores(cells, stated), None
    # One number speaks of the scored items, if there are any.
    if (stated[~scored] > 1).any() and not (scored.any() and np.isscalar(cells.declared.max_score)):
        raise OptionError(
            f"A key scores {listing(cells.items[~scored & (stated > 1)])} 0 or 1. max_score= is "
            "for items that are 'scored' in the key."
        )
    codes, marks = mark(cells.without(scored), key, forms)
    highest, coding = np.ones(len(scored), dtype=int), ResponseCoding()
    if scored.any():
        essays = np.flatnonzero(scored)
        points, highest[essays], coding = read_scores(cells.take(essays), stated[essays])
        codes = with_items(codes, essays, points)
    return codes, highest, coding, marks
