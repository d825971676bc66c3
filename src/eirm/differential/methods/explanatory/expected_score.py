"""DIF in expected score: what it costs or gives the focal group, in points."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from eirm.arrays import Floats, sum_by
from eirm.differential.methods.explanatory.cells import CellModel, shares
from eirm.differential.methods.explanatory.contrasts import ItemContrasts
from eirm.families import ABSENT, CERTAIN

_NODES, _WEIGHTS = hermegauss(41)
_BANDS = 40


def ability_sds(cells: CellModel) -> Floats:
    """Return each group's ability SD, given any covariates, (groups,)."""
    sds = np.linalg.norm(cells.model.fitted.variances["person"].factor, axis=1)
    return sds[cells.models.variance]


def score_differences(cells: CellModel, focal: int, contrast: ItemContrasts) -> Floats:
    """Return the focal group's expected score minus that without DIF, (studied,).

    Without DIF, an item has the reference group's curve moved by the gap that the anchor shows.
    A bundle's value is the sum over its items.
    """
    abilities, weights = _ability_distribution(cells, focal + 1)
    family, steps = cells.fit.data.family, cells.steps[:, [0, focal + 1]]
    types, estimates = cells.fit.data.design.types.matrix, cells.model.estimates
    easiness = types @ estimates.values + estimates.limits(types @ estimates.directions)
    easiness = np.where(steps >= 0, np.clip(easiness[steps], -CERTAIN, CERTAIN), ABSENT)
    studied, item = np.nonzero(contrast.used)
    gaps = _anchor_gaps(cells, focal, contrast)[studied, item]

    def expected(eta: Floats) -> Floats:
        return family.mean(eta[..., None] + abilities).sum(axis=0) @ weights

    gains = expected(easiness[:, 1, item]) - expected(easiness[:, 0, item] + gaps)
    return sum_by(studied, gains * cells.study.step_points[item], len(contrast.used))


def _anchor_gaps(cells: CellModel, focal: int, contrast: ItemContrasts) -> Floats:
    """Return (studied, items): the mean difference of what each item is compared with."""
    differences = cells.differences[focal] @ cells.model.estimates.values
    compared, gaps = shares(contrast.used) - contrast.weights, np.zeros(contrast.used.shape)
    sets = cells.models.sets[focal]
    for number in np.unique(sets[contrast.used.any(axis=0)]):
        inside = sets == number
        total = np.maximum(compared[:, inside].sum(axis=1), 1e-12)
        gaps[:, inside] = (compared[:, inside] @ differences[inside] / total)[:, None]
    return gaps


def _ability_distribution(cells: CellModel, group: int) -> tuple[Floats, Floats]:
    """Return nodes and weights of a group's abilities: a normal around each band of covariates."""
    centres, masses = np.zeros(1), np.ones(1)
    if cells.study.covariates:
        data = cells.fit.data
        design, pattern = data.design, data.observed.pattern
        location = (design.persons.matrix @ cells.model.estimates.values)[design.persons.index]
        member = np.zeros(len(location))
        member[design.person] = data.frame["group"].array.codes == group
        mass = member * np.bincount(pattern, data.sampling.weights, len(location))
        band = np.digitize(location, np.linspace(location.min(), location.max(), _BANDS))
        total, moment = np.bincount(band, mass), np.bincount(band, mass * location)
        centres, masses = moment[total > 0] / total[total > 0], total[total > 0] / total.sum()
    nodes = centres[:, None] + ability_sds(cells)[group] * _NODES
    return nodes.ravel(), np.outer(masses, _WEIGHTS / _WEIGHTS.sum()).ravel()
