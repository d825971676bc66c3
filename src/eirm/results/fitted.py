"""What a fit found, without the persons that it was found from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.families import Family
from eirm.formula import Recipe
from eirm.inference.estimates import Estimates
from eirm.inference.record import FitRecord
from eirm.model.covariance import Covariance
from eirm.model.extended.state import Extension, HeldValues
from eirm.model.roles import Roles
from eirm.model.spec import ModelSpec
from eirm.model.steps import Scale
from eirm.numerics.rank import independent_columns
from eirm.numerics.structured import CovarianceMatrix
from eirm.responses import ResponseCoding


@dataclass(frozen=True, eq=False)
class VarianceComponent:
    """The estimated covariance of one grouping factor's random effects.

    Attributes
    ----------
    name, columns
        The factor, and a label for each of its effects.
    structure, theta
        The free entries of Lambda, and their estimates for the centred and scaled effects.
    transform : (effects, effects)
        Turns those working effects into the formula's.
    positions
        Where `theta` stands in the model's full covariance.
    """

    name: str
    columns: tuple[str, ...]
    n_levels: int
    structure: Covariance
    theta: Floats
    transform: Floats
    positions: Ints

    @property
    def factor(self) -> Floats:
        """Lambda (effects, dimensions): the formula's effects have covariance Lambda Lambda'."""
        return self.transform @ self.structure.factor(self.theta)

    @property
    def identified(self) -> Bools:
        """Which covariances of the formula's effects the design determines (effects, effects)."""
        structure, mixes = self.structure, self.transform != 0
        undetermined = structure.modelled & ~structure.identified
        return structure.modelled & ~(mixes @ undetermined @ mixes.T)

    @property
    def singular(self) -> bool:
        """Whether a variance is zero or some effects are perfectly correlated."""
        return bool(np.any(self.theta[self.structure.pivots] == 0))


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """One grouping factor's random effects.

    Attributes
    ----------
    values : (levels, effects)
    covariances : (levels, effects, effects)
    """

    levels: pd.Index
    values: Floats
    covariances: Floats


@dataclass(frozen=True, eq=False)
class FittedModel:
    """All that is needed to predict and score new rows. It holds no person.

    Attributes
    ----------
    recipe, coding, scale
        How the predictors, the responses and the steps of ordered scores were coded.
    item_column
        The column of the items, if one was known.
    roles
        What each term belongs to.
    extension, held
        The coefficients that follow the formula's, and what was not estimated.
    terms
        The positions among the `estimates` of each fixed term's coefficients.
    variances
        By grouping factor, the persons' first.
    covariance
        Of the coefficients and then each factor's `theta`.
    shared_effects
        The effects of the factors that persons share, such as items, raters and schools.
    llf
        The marginal log-likelihood, with every constant.
    """

    spec: ModelSpec
    recipe: Recipe
    coding: ResponseCoding
    scale: Scale | None
    item_column: str | None
    roles: Roles
    extension: Extension
    held: HeldValues
    terms: Mapping[str, Ints]
    estimates: Estimates
    variances: Mapping[str, VarianceComponent]
    covariance: CovarianceMatrix
    shared_effects: Mapping[str, LevelEffects]
    llf: float
    record: FitRecord

    @property
    def family(self) -> Family:
        """The distribution of the responses."""
        return self.spec.family

    @property
    def is_held(self) -> Bools:
        """Which of the `estimates` were held at given values."""
        if self.held.coefficients is None:
            return np.zeros(len(self.estimates.labels), dtype=bool)
        return np.asarray(abs(self.held.coefficients.matrix).sum(axis=1) == 0)

    @cached_property
    def to_reference(self) -> sparse.csr_array:
        """The map to equivalent coefficients at which the reference group has no ability term.

        In ``item + mode:group`` the fit drops the last group's columns, which the items span.
        Dropping the first group's is the same model, on the scale of ``item + mode * group``.
        """
        null, identity = self.estimates.null, sparse.eye_array(len(self.estimates.values))
        if not (self.spec.is_glmm and null.size):
            return sparse.csr_array(identity)
        ability, item = self.roles.mask("ability"), self.roles.mask("item")
        last = len(null) - 1 - (null[::-1] != 0).argmax(axis=0)
        null = null[:, ability[last] & null[item].any(axis=0)]
        columns = np.flatnonzero(ability)
        first = columns[independent_columns(null[columns] @ null[columns].T)[0]]
        moves = sparse.csr_array(null @ np.linalg.pinv(null[first]))
        return sparse.csr_array(identity - moves @ sparse.csr_array(identity)[first])

    @property
    def scale_values(self) -> Floats:
        """The coefficients from which abilities and difficulties are worked out."""
        return self.to_reference @ self.estimates.values

    @property
    def shift_is_ability(self) -> bool:
        """Whether the predictors' shift holds ability terms, and not a preset's difficulties."""
        return "ability" in self.roles.terms.values()

    @property
    def factors_within_persons(self) -> list[str]:
        """The grouping factors after the persons' whose effects persons own, such as testlets."""
        return [name for name in list(self.variances)[1:] if name not in self.shared_effects]

    @property
    def steps(self) -> int:
        """The number of linear predictors of a row."""
        return len(self.scale.labels) if self.scale else 1

    @property
    def singular(self) -> bool:
        """Whether a variance is zero or some random effects are perfectly correlated."""
        return any(component.singular for component in self.variances.values())
