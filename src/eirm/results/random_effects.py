"""Each level's random effects: conditional modes with their variances."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.display import Section, Summarized, Summary
from eirm.errors import check_choice
from eirm.estimation.fit import Fit
from eirm.likelihood.choice import likelihood_under
from eirm.results.fitted import FittedModel, LevelEffects, VarianceComponent
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.posteriors import person_effects, to_effects


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Summarized, Mapping[str, pd.DataFrame]):
    """As lme4's ``ranef``: for each grouping factor, its conditional modes, levels by effects.

    Attributes
    ----------
    factors : tuple of str
        The names by which the frames are looked up.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> model.ranef().factors
    ('id',)
    """

    _modes: dict[str, pd.DataFrame]
    _covariances: dict[str, Floats]

    @property
    def factors(self) -> tuple[str, ...]:
        """The grouping factors."""
        return tuple(self._modes)

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._modes[name].copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._modes)

    def __len__(self) -> int:
        return len(self._modes)

    def cond_var(self, name: str) -> Floats:
        """Return one factor's conditional covariances (levels, effects, effects).

        Parameters
        ----------
        name
            The grouping factor.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.ranef().cond_var("id").shape
        (316, 1, 1)
        """
        check_choice("grouping factor", name, self._covariances)
        return self._covariances[name].copy()

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each level and effect: `grpvar`, `term`, `grp`, `condval`, `condsd`.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.ranef().to_frame().shape
        (316, 5)
        """
        columns = ["grpvar", "term", "grp", "condval", "condsd"]
        parts = [
            pd.DataFrame(dict(zip(columns, (name, term, modes.index, values, sd), strict=True)))
            for name, modes in self._modes.items()
            for term, values, sd in zip(
                modes.columns,
                modes.to_numpy().T,
                np.sqrt(np.einsum("ljj->jl", self._covariances[name])),
                strict=True,
            )
        ]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)

    def summary(self) -> Summary:
        """Return each factor's first levels.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.ranef().summary().sections[0].heading
        'id, 316 levels'
        """
        sections = (
            Section(f"{name}, {len(modes):,} levels", table=modes.head(10))
            for name, modes in self._modes.items()
        )
        return Summary("Conditional modes", tuple(sections))


def level_effects(fit: Fit, variances: Mapping[str, VarianceComponent]) -> dict[str, LevelEffects]:
    """Return each grouping factor's modes, with the fixed effects taken as known."""
    problem, design = fit.problem, fit.problem.sample.design
    posterior = fit.posterior or likelihood_under(problem, fit.record.integration).posterior(
        fit.point
    )
    effects = {}
    for k, (grouping, moments) in enumerate(zip(design.groupings, posterior, strict=True)):
        values, covariances = to_effects(
            moments, variances[grouping.name], grouping, design.types.index
        )
        if k == 0 and len(values) == len(problem.sample.weights):  # cells of merged persons
            values, covariances = values[problem.cell], covariances[problem.cell]
        effects[grouping.name] = LevelEffects(fit.data.levels(k), values, covariances)
    return effects


def all_effects(fit: Fit, model: FittedModel) -> dict[str, LevelEffects]:
    """Return the modes of every grouping factor, the persons' included."""
    data = fit.data
    if data.predictors is None:
        return level_effects(fit, model.variances)
    name = data.design.groupings[0].name
    curves = TypeCurves.of(model, data, model.shared_effects)
    own = person_effects(model, curves, model.variances[name], None)
    return {name: LevelEffects(data.levels(0), *own), **model.shared_effects}


def labelled(model: FittedModel, effects: Mapping[str, LevelEffects]) -> RandomEffects:
    """Label the modes by level and effect."""
    modes = {
        name: pd.DataFrame(one.values, one.levels.rename(name), list(model.variances[name].columns))
        for name, one in effects.items()
    }
    return RandomEffects(modes, {name: one.covariances for name, one in effects.items()})
