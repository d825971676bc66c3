"""Draw the effects that persons share, such as those of schools and random items.

They are jointly normal around their modes, as in Laplace's approximation, with the persons' own
effects integrated out. Their mean follows the parameters that were drawn: a higher intercept goes
with harder random items, and drawing the two apart would add an error that is not there.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.formula import Grouping
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.plausible.persons import PersonsToDraw
from eirm.results.row_predictors import by_level, check_one_shift, level_places
from eirm.results.scoring.joint import PersonPosteriors

_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class SharedPosterior:
    """The linearized model of the fitted rows, in all standard effects: own first, then shared.

    Attributes
    ----------
    at_mode : (rows,)
        Each row's predictor at the estimates and the modes, sorted by person.
    root_weight : (rows,)
        The square root of its information there.
    jacobian : (rows, effects)
        Its derivatives in the effects, times `root_weight`.
    """

    model: FittedModel
    persons: PersonsToDraw
    mode: Floats
    at_mode: Floats
    root_weight: Floats
    jacobian: sparse.csr_array

    @classmethod
    def of(cls, model: FittedModel, persons: PersonsToDraw) -> Self:
        """Linearize the fitted persons' responses around the modes."""
        rows = np.concatenate(list(persons.rows.runs()))
        posteriors = persons.posteriors(persons.under(model, model.shared_effects), rows)
        mode, weight = posteriors.mode()
        design, slope = persons.rows.sample.design, posteriors.curves.slope[posteriors.types]
        blocks = [by_level(posteriors.loadings.T, posteriors.rows.person, mode.shape[1])]
        for grouping in _shared(model, persons):
            check_one_shift(grouping)
            z = (grouping.matrix @ model.variances[grouping.name].factor)[design.types.index[rows]]
            if "ability" in model.roles.effects[grouping.name]:
                z = z * slope[:, None]
            effects = model.shared_effects[grouping.name]
            level = level_places(grouping, effects)[grouping.index[rows]]
            blocks.append(by_level(z, level, len(effects.levels)))
        root = np.sqrt(weight)
        jacobian = sparse.csr_array(sparse.hstack(blocks, format="csr") * root[:, None])
        return cls(model, persons, mode, _predictor(posteriors, mode), root, jacobian)

    def draw(self, drawn: FittedModel, rng: np.random.Generator) -> dict[str, LevelEffects]:
        """Draw the shared effects given the parameters of `drawn`.

        Solving the normal equations with noise added to the rows and to the priors gives an exact
        draw from a normal posterior, and needs only products with a sparse matrix.
        """
        from scipy.sparse.linalg import LinearOperator, cg

        model, persons, jacobian = self.model, self.persons, self.jacobian
        rows, size = np.concatenate(list(persons.rows.runs())), jacobian.shape[1]
        moved = persons.posteriors(persons.under(drawn, model.shared_effects), rows)
        change = self.root_weight * (_predictor(moved, self.mode) - self.at_mode)
        right = jacobian.T @ (rng.standard_normal(len(rows)) - change) + rng.standard_normal(size)
        precision = LinearOperator((size, size), lambda v: v + jacobian.T @ (jacobian @ v))
        diagonal = sparse.diags_array(1 / (1 + (jacobian**2).sum(axis=0)))
        solution = cg(precision, right, rtol=_TOLERANCE, M=diagonal)[0][self.mode.size :]
        effects = {}
        for grouping in _shared(model, persons):
            known, factor = (
                model.shared_effects[grouping.name],
                model.variances[grouping.name].factor,
            )
            own, solution = np.split(solution, [len(known.levels) * factor.shape[1]])
            values = known.values + own.reshape(len(known.levels), -1) @ factor.T
            effects[grouping.name] = replace(known, values=values)
        return effects


def _shared(model: FittedModel, persons: PersonsToDraw) -> list[Grouping]:
    return [g for g in persons.rows.sample.design.groupings if g.name in model.shared_effects]


def _predictor(posteriors: PersonPosteriors, u: Floats) -> Floats:
    """Return each row's predictor, averaged over its uncertain steps."""
    uncertain = np.isfinite(posteriors.base)
    base = np.where(uncertain, posteriors.base, 0).sum(axis=0) / uncertain.sum(axis=0).clip(1)
    return np.asarray(base + posteriors.shift(u))
