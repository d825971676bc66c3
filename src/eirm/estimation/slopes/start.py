"""Where the optimizer starts in a model with named predictors."""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.estimation.start import starting_points
from eirm.likelihood.compressed import CompressedData
from eirm.model.data import ModelData
from eirm.model.observed import Wide
from eirm.model.predictors import Predictor, Predictors
from eirm.model.sample import Sample, compact_gram
from eirm.numerics.long_rows import sum_rows_by, take_rows
from eirm.numerics.rank import least_squares

_REVERSED_SLOPE = -0.5
_GUESSING = 0.15
#: So many responses to an item tell the sign of its slope, unless that is near zero anyway.
_RESPONSES_FOR_A_SIGN = 1_000


def sloped_starts(compressed: CompressedData, predictors: Predictors, live: Bools) -> list[Floats]:
    """Return starts for the likelihood's argument, the best first.

    Each predictor is fitted by least squares to a plausible value: slopes of 1, negative where
    an item runs against the others, an SD of 1, and the easiness that a GLMM starts from.
    """
    data, sample = compressed.data, compressed.sample
    by_type = np.asarray(live.reshape(len(sample.y), -1).any(axis=0))
    slopes = np.ones(len(by_type))
    if predictors.discrimination.matrix.nnz and not data.spec.priors.a:
        slopes[_runs_against_the_rest(data)] = _REVERSED_SLOPE
    start = _closest(predictors.discrimination, slopes, by_type)
    start += _closest(predictors.spread, np.ones(len(predictors.spread.offset)))
    if predictors.guessing is not None:
        start += _closest(predictors.guessing, _chances(data, sample), by_type)
    moves = predictors.easiness.columns | predictors.shift.columns | predictors.mean.columns
    own = np.flatnonzero(moves & ~predictors.discrimination.columns)
    location = location_sample(sample, predictors, predictors.discrimination.values(start), own)
    design = location.design
    location = replace(location, design=replace(design, types=replace(design.types, absent=~live)))
    products = compact_gram(location.design, location.present)
    starts = []
    for linear in starting_points(location, data.family, products, compressed.covariances):
        start[own] = linear[: len(own)]
        first_theta = len(own) + compressed.covariances[0].size * compressed.sd_in_spread
        starts.append(np.concatenate([start, linear[first_theta:]]))
    return starts


def start_near(predictors: Predictors, earlier: Predictors, x: Floats) -> Floats:
    """Return the coefficients that come closest to what `earlier` ones give on the same rows at x.

    No coefficient may enter two predictors.
    """
    start = np.zeros(predictors.n_coefficients)
    for name in ("easiness", "shift", "discrimination", "guessing", "mean", "spread"):
        if (own := getattr(predictors, name)) is not None and own.matrix.nnz:
            start += _closest(own, getattr(earlier, name).values(x))
    return start


def location_sample(sample: Sample, predictors: Predictors, slopes: Floats, own: Ints) -> Sample:
    """Return the GLMM in the coefficients `own` that is left when the `slopes` are known.

    The mean ability has a slope of 1, since a design has no product of its two parts.
    """
    design, easiness, shift = sample.design, predictors.easiness, predictors.shift
    slopes = np.tile(slopes, len(sample.y))
    matrix = easiness.matrix
    if shift.matrix.nnz:
        matrix = sparse.csr_array(matrix + shift.matrix * slopes[:, None])
    offset = easiness.offset + slopes * shift.offset
    types = replace(design.types, matrix=matrix[:, own], offset=offset)
    mean = predictors.mean
    persons = replace(design.persons, matrix=mean.matrix[:, own], offset=mean.offset)
    return replace(sample, design=replace(design, types=types, persons=persons))


def _closest(predictor: Predictor, values: Floats, rows: Bools | slice = slice(None)) -> Floats:
    links = {"log": np.log, "logit": special.logit, "identity": np.asarray}
    target = links[predictor.link](values) - predictor.offset
    return least_squares(predictor.matrix[rows], target[rows])


def _chances(data: ModelData, sample: Sample) -> Floats:
    """Return a usual chance of guessing for each row type, well below its item's rate."""
    item = data.type_items()
    of_rows, size = item[sample.design.types.index], item.max() + 1
    rates = (sum_by(of_rows, sample.y[0], size) + 0.5) / (sum_by(of_rows, sample.trials, size) + 1)
    return np.minimum(_GUESSING, rates / 2)[item]


def _runs_against_the_rest(data: ModelData) -> Bools:
    """Mark the row types whose item's residuals fall as the person's other residuals rise."""
    observed, item = data.observed, data.type_items()
    size = item.max() + 1
    some: Ints | slice = slice(None)
    if isinstance(observed, Wide):
        stride = max(1, data.nobs // (size * _RESPONSES_FOR_A_SIGN))
        rows = observed.long(slice(None, None, stride))
    else:
        responses = sum_by(item, sum_rows_by(observed.design.types.index, None, len(item)))
        share = _RESPONSES_FOR_A_SIGN / max(responses.min(), 1)
        is_drawn = np.random.default_rng(0).random(observed.n_persons) < share
        rows, some = observed, np.flatnonzero(take_rows(is_drawn, observed.design.person))
    of_rows, person = item[rows.design.types.index[some]], rows.design.person[some]
    values = rows.response[some] / (1 if rows.trials is None else np.maximum(rows.trials[some], 1))
    means = sum_by(of_rows, values, size) / np.maximum(sum_by(of_rows, None, size), 1)
    residuals, signs = values - means[of_rows], np.ones(size)
    # Where many items are reversed, their sum says little until the first round has turned them.
    for _ in range(3):
        turned = residuals * signs[of_rows]
        rest = sum_by(person, turned)[person] - turned
        signs = np.where(sum_by(of_rows, residuals * rest, size) < 0, -1.0, 1.0)
        if (signs > 0).all():
            break
    return (signs * (1 if signs.sum() >= 0 else -1) < 0)[item]
