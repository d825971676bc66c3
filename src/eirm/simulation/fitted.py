"""Simulate an exam from a fitted model."""

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError
from eirm.inference.measurement import ItemModel, Measurement
from eirm.responses import Responses
from eirm.simulation.checks import Seed, generator
from eirm.simulation.scores import draw_scores, person_blocks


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
    scores = pd.DataFrame(_redraw(measurement, ability, rng), columns=measurement.items)
    return Responses.from_wide(
        scores.set_axis(measurement.persons),
        list(measurement.items),
        person_properties=persons.set_axis(measurement.persons),
        not_presented=-1,
        max_score=measurement.max_scores,
    )


def _redraw(measurement: Measurement, ability: Floats, rng: np.random.Generator) -> Ints:
    """Draw scores (persons, items) at given abilities, -1 where the fitted data have none."""
    scores = np.empty(measurement.scores.shape, dtype=np.int8)
    cells = len(measurement.groups) * int(measurement.max_scores.sum())
    for block in person_blocks(len(scores), cells):
        curves = measurement.probabilities(ability[block])
        of_own_group = curves[measurement.group[block], :, :, np.arange(curves.shape[-1])]
        scores[block] = draw_scores(np.moveaxis(of_own_group, -1, 0), rng)
    scores[measurement.scores < 0] = -1
    return scores
