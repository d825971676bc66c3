"""Tell when a model's information is kept structured, and refuse what is too large either way."""

from dataclasses import replace

import numpy as np

from eirm.errors import TooLargeError
from eirm.likelihood.adaptive.likelihood import HUGE_COUNT, AdaptiveLikelihood
from eirm.likelihood.adaptive.slopes.likelihood import SlopedLikelihood
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.grid.bank import BankLikelihood
from eirm.likelihood.protocol import Likelihood
from eirm.model.data import ModelData
from eirm.model.sample import person_rows
from eirm.numerics.codes import Codes, distinct_rows
from eirm.numerics.rank import MANY_COLUMNS
from eirm.numerics.structured.arrow import suits_arrow
from eirm.numerics.structured.blocks import MOST_DENSE
from eirm.numerics.structured.information import check_loadings

#: The most responses, each counted once for each step of its item, of a structured fit.
MOST_BANK_RESPONSES = 15_000_000
#: About the number of rows that a person adds to the missing information.
_ROWS_A_PERSON = 4
#: Dense products are quicker where a person meets a larger share of the coefficients.
_SPARSE_SHARE = 1 / 12
#: Without slopes, they are no quicker for more coefficients, and hold a dozen square arrays.
_MOST_OF_LONG_TEST = 3_000
#: The dense grid takes up to so many items, and is the quicker up to so many coefficients.
_MOST_ON_GRID = 1_500
#: With fewer items the dense grid is the quicker, however few of them a person meets.
_LEAST_POOL = 200
#: On a longer test, a posterior is so narrow that a grid would need too many nodes.
_LONGEST_ON_GRID = 400
#: The most curves on a grid, which is a row type in each population that meets it.
_MOST_CURVES = 40_000


def is_bank(compressed: CompressedData, nagq: int | None) -> bool:
    """Tell whether the coefficients are many, and a person meets few or the persons are few."""
    data, size = compressed.data, compressed.n_coefficients
    many_curves = nagq is None and _has_many_curves(compressed)
    is_small = size <= (MANY_COLUMNS if compressed.predictors is None else _MOST_ON_GRID)
    if is_small and not many_curves and not _is_item_pool(compressed):
        return False
    if obstacle := _obstacle(compressed, nagq):
        if size > MOST_DENSE:
            raise TooLargeError(
                f"The model has {size:,} coefficients; with {obstacle} the limit is "
                f"{MOST_DENSE:,}. Do without, make the items random, as in (1|item), or fit a part "
                "of them, with responses.select(...)."
            )
        if many_curves:
            raise TooLargeError(
                f"With slopes and {obstacle}, the limit is {_MOST_ON_GRID:,} items. Do without, or "
                "fit a part of them, with responses.select(...)."
            )
        return False
    n_persons = data.observed.n_persons
    n_cells = len(compressed.sample.weights) if compressed.predictors is None else n_persons
    n_groups = _n_groups(data)
    n_own = min(len(data.design.types.offset), size) // n_groups
    # The first group's easiness is part of every group's, and so in the border.
    if not suits_arrow(size, size - (n_groups - 1) * n_own, n_own):
        check_loadings(size, _ROWS_A_PERSON * n_cells)
    n_types = len(data.design.types.offset) // data.observed.steps
    meets_few = data.nobs / n_persons < _SPARSE_SHARE * min(size, n_types)
    is_long_test = compressed.predictors is None and size > _MOST_OF_LONG_TEST
    few_persons = _ROWS_A_PERSON * n_persons < size
    return needs_structure(compressed) or meets_few or is_long_test or few_persons


def needs_structure(compressed: CompressedData) -> bool:
    """Tell whether a dense information would be too large, whatever the persons met."""
    return compressed.n_coefficients > MOST_DENSE or _has_many_curves(compressed)


def _is_item_pool(compressed: CompressedData) -> bool:
    """Tell whether persons meet few of some hundred items with slopes, as in an adaptive test."""
    data = compressed.data
    if compressed.predictors is None or data.item is None:
        return False
    n_items, length = len(data.item.levels), data.nobs / data.observed.n_persons
    return n_items > _LEAST_POOL and length < _SPARSE_SHARE * n_items and _suits_grid(compressed)


def _has_many_curves(compressed: CompressedData) -> bool:
    """The dense grid has an information on every item's curve, even if its values are held."""
    if not compressed.sd_in_spread or len(compressed.covariances) > 1:
        return False
    item = compressed.data.item
    return item is not None and len(item.levels) > _MOST_ON_GRID


def bank_likelihood(compressed: CompressedData) -> Likelihood:
    """Return the likelihood of a model that `is_bank`."""
    if compressed.predictors is None:
        return replace(AdaptiveLikelihood.automatic(compressed), structured=True)
    if _suits_grid(compressed):
        return BankLikelihood.of(compressed)
    return replace(SlopedLikelihood.of(compressed, None), structured=True)


def _suits_grid(compressed: CompressedData) -> bool:
    """Tell whether persons share their curves. Nodes that stay in place suit steep ones best."""
    data, design = compressed.data, compressed.data.design
    if not compressed.sd_in_spread or data.family.counts or data.observed.trials is not None:
        return False
    if np.bincount(design.person).max() > _LONGEST_ON_GRID:
        return False
    digits = [
        Codes(design.types.index, len(design.types.offset)),
        Codes(person_rows(design), len(design.persons.offset)),
    ]
    n_curves = len(distinct_rows(digits, len(design.person)).example)
    return n_curves <= min(_MOST_CURVES, data.nobs / 4)


def _n_groups(data: ModelData) -> int:
    """Count the row types of an item, as groups with an easiness of their own make them many."""
    items = data.type_items()
    return max(len(items) // (int(items.max()) + 1), 1)


def _obstacle(compressed: CompressedData, nagq: int | None) -> str | None:
    """Name what needs the whole information matrix, if anything does."""
    data, covariances, sample = compressed.data, compressed.covariances, compressed.sample
    ordinal = {family for family in data.type_families or () if family.ordinal}
    guessed = compressed.predictors is not None and compressed.predictors.guessing is not None
    is_mixed = len(ordinal) + (guessed and bool(ordinal)) > 1
    n_rows = len(sample.trials) if compressed.predictors is None else data.nobs
    obstacles = {
        "other random effects than one or two for each person": (
            len(covariances) != 1 or covariances[0].shape[1] not in (1, 2)
        ),
        "nagq": nagq is not None,
        f"over {MANY_COLUMNS} coefficients to a response, as under sum contrasts,": (
            np.diff(compressed.sample.design.types.matrix.indptr).max() > MANY_COLUMNS
        ),
        "held variances": bool(data.held.groupings) and not compressed.sd_in_spread,
        "replicate weights": data.sampling.replicates is not None,
        "weights or clusters": data.sampling.is_complex and compressed.n_coefficients > MOST_DENSE,
        "so long a test of several formats": is_mixed and not _suits_grid(compressed),
        "such large counts": compressed.predictors is None
        and max(sample.y.max(), sample.trials.max()) > HUGE_COUNT,
        f"over {MOST_BANK_RESPONSES:,} responses": (
            n_rows * data.observed.steps > MOST_BANK_RESPONSES
        ),
    }
    return next((name for name, holds in obstacles.items() if holds), None)
