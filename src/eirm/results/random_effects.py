"""Each level's random effects: conditional modes with their variances."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.display import Section, Summarized, Summary
from eirm.errors import check_choice
from eirm.estimation.fit import Fit
from eirm.formula import Grouping
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.laplace import Laplace
from eirm.model.covariance import Covariance, incidence


@dataclass(frozen=True, eq=False)
class Effects:
    """One grouping factor's effects (levels, effects), with their covariances (levels, e, e)."""

    values: Floats
    covariances: Floats


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Summarized, Mapping[str, pd.DataFrame]):
    """As lme4's ``ranef``: for each grouping factor, its conditional modes, levels by effects."""

    _modes: dict[str, pd.DataFrame]
    _covariances: dict[str, Floats]

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._modes[name].copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._modes)

    def __len__(self) -> int:
        return len(self._modes)

    def cond_var(self, name: str) -> Floats:
        """Return one factor's conditional covariances (levels, effects, effects)."""
        check_choice("grouping factor", name, self._covariances)
        return self._covariances[name].copy()

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each level and effect: `grpvar`, `term`, `grp`, `condval`, `condsd`."""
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
        """Return each factor's first levels."""
        sections = (
            Section(f"{name}, {len(modes):,} levels", table=modes.head(10))
            for name, modes in self._modes.items()
        )
        return Summary("Conditional modes", tuple(sections))


def conditional_modes(fit: Fit) -> list[Effects]:
    """Return each grouping factor's modes, with the fixed effects taken as known."""
    problem, family = fit.problem, fit.data.family
    sample, covariances = problem.sample, problem.covariances
    if len(covariances) > 1:
        latent = Laplace(sample.design, sample.y, sample.trials, family, covariances).modes(
            fit.point
        )
    else:
        latent = [Quadrature(sample, family, c).moments(fit.point) for c in covariances]
    groupings, types = sample.design.groupings, sample.design.types.index
    parts = zip(latent, fit.factors(), groupings, covariances, strict=True)
    effects = [to_effects(*moments, f, g, types, c) for moments, f, g, c in parts]
    if len(effects) == 1:
        return [Effects(effects[0].values[problem.cell], effects[0].covariances[problem.cell])]
    return effects


def to_effects(
    mean: Floats,
    spread: Floats,
    factor: Floats,
    grouping: Grouping,
    row_type: Ints,
    covariance: Covariance,
) -> Effects:
    """Turn the moments of u into those of b = Lambda u.

    An effect that a level never meets, and that no identified covariance ties to one it does,
    keeps its prior: it may share a latent dimension with the others only to save work.
    """
    values, covariances = mean @ factor.T, factor @ spread @ factor.T
    if len(factor) > 1:
        tied = covariance.identified | np.eye(len(factor), dtype=bool)
        known = (incidence(grouping, row_type) @ (grouping.matrix != 0) > 0) @ tied
        prior = factor @ factor.T * tied * (~known[:, :, None] & ~known[:, None])
        values = values * known
        covariances = covariances * (known[:, :, None] & known[:, None]) + prior
    return Effects(values, covariances)


def labelled(fit: Fit, effects: list[Effects]) -> RandomEffects:
    """Label the modes by level and effect."""
    modes, covariances = {}, {}
    for k, (grouping, found) in enumerate(zip(fit.data.design.groupings, effects, strict=True)):
        name, levels = grouping.name, fit.data.levels(k)
        modes[name] = pd.DataFrame(found.values, levels.rename(name), list(grouping.columns))
        covariances[name] = found.covariances
    return RandomEffects(modes, covariances)
