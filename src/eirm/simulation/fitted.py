"""Simulate an exam from a fitted model."""

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError
from eirm.inference.measurement import ItemModel, Measurement
from eirm.numerics.cells import Cells, blockwise
from eirm.responses import Responses
from eirm.responses.labels import text_index
from eirm.responses.properties import clean_table
from eirm.responses.states import DEFAULT_POLICY
from eirm.responses.store import ResponseStore
from eirm.simulation.checks import Seed, generator
from eirm.simulation.scores import draw_scores

_CURVES_AT_ONCE = 250_000


def simulate_fitted(model: ItemModel, seed: Seed) -> Responses:
    """Draw new abilities for a model's persons, and new scores wherever they had one."""
    rng = generator(seed)
    try:
        measurement = model.measurement()
    except OptionError as error:
        raise OptionError(
            f"This model does not describe a whole exam. {error} The model's own simulate() "
            "draws new responses for its rows."
        ) from error
    ability = rng.normal(measurement.prior_mean, measurement.prior_sd)
    kept = measurement.properties.drop(columns=["person", "item", "response"], errors="ignore")
    persons = kept.reset_index(drop=True).assign(ability=ability)
    items = text_index(measurement.items)
    store = ResponseStore(
        codes=_redraw(measurement, ability, rng),
        ids=measurement.persons,
        items=items,
        blueprint=items,
        max_scores=measurement.max_scores,
        person_table=clean_table(persons)[0],
        item_table=pd.DataFrame(index=pd.RangeIndex(len(items))),
        policy=DEFAULT_POLICY,
    )
    return Responses(store)


def _redraw(measurement: Measurement, ability: Floats, rng: np.random.Generator) -> Cells:
    """Draw scores (persons, items) at given abilities, -1 where the fitted data have none."""
    given = measurement.stored_scores

    def draw(persons: slice) -> Ints:
        curves = measurement.probabilities(ability[persons])
        of_own_group = curves[measurement.group[persons], :, :, np.arange(curves.shape[-1])]
        drawn = draw_scores(np.moveaxis(of_own_group, -1, 0), rng)
        return np.where(given[persons] < 0, np.int8(-1), drawn)

    curves_a_cell = len(measurement.groups) * int(measurement.max_scores.max())
    return blockwise(given, draw, _CURVES_AT_ONCE // curves_a_cell)
