"""What holds for the whole test: is there any DIF, and how far apart are the groups?"""

from dataclasses import astuple, dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import linalg

from eirm.arrays import Bools
from eirm.differential.anchoring.robust import own_variances
from eirm.differential.interface import Studied
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.display import Section, Summary
from eirm.errors import NotIdentifiedError
from eirm.immutable import protect_fields
from eirm.inference.estimates import wald_table
from eirm.inference.hypothesis import HypothesisTest

_CRITERIA = ["n_params", "llf", "aic", "bic", "bic_persons"]


@protect_fields
@dataclass(frozen=True, repr=False)
class Omnibus(HypothesisTest):
    """The test of no DIF, with the two models' `n_params`, `llf`, `aic`, `bic` and `bic_persons`.

    The `table` is empty under weights or clusters, where these do not hold.
    """

    table: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    def section(self) -> Section:
        """Lay out the test and the models."""
        lines = tuple(HypothesisTest.__repr__(self).split("\n"))
        return Section("Overall test", lines, self.table)

    def __repr__(self) -> str:
        return repr(Summary("", (replace(self.section(), heading=""),)))


def omnibus(cells: CellModel, studied: Studied) -> Omnibus:
    """Test a gap between the groups alone against DIF in every item, or a shift in every bundle."""
    models, study = cells.models, cells.study
    null = f"no {studied.kind} functions differently in any group"
    if models.sampled:
        return Omnibus(*astuple(_adjusted_wald(cells, studied, null)))
    sets, large = models.further_sets(), cells.model
    if studied.kind == "bundle":
        shifts = [(focal, row) for focal in range(study.n_focal) for row in studied.members]
        large = models.restricted([*sets, *shifts])
    small = models.restricted(sets)
    rows = [[getattr(fit.likelihood, name) for name in _CRITERIA] for fit in (small, large)]
    names = ["no DIF", "DIF" if studied.kind == "item" else "DBF"]
    table = pd.DataFrame(rows, pd.Index(names, name="model"), _CRITERIA)
    df = int(np.diff(table["n_params"])[0])
    if studied.kind == "item":
        # An item that everyone gets right has coefficients, but nothing that could differ.
        df -= int(study.administered[:, np.isnan(cells.limits).all(axis=0)].sum())
    if df < 1 or not (small.converged and large.converged):
        cause = "nothing can be compared" if df < 1 else "a model did not converge"
        raise NotIdentifiedError(f"There is no overall test, as {cause}.")
    statistic = max(2 * (large.llf - small.llf), 0.0)
    test = HypothesisTest.chi_square("Likelihood-ratio test", statistic, df, null)
    return Omnibus(test.name, test.statistic, test.df, test.pvalue, test.null, table)


def _adjusted_wald(cells: CellModel, studied: Studied, null: str) -> HypothesisTest:
    """Refer a sum of squared z to a chi-square with the same mean and variance (Satterthwaite).

    Wald's own test inverts the sandwich, which fails unless clusters far outnumber the items.
    """
    cells.check_whole("The overall test under a sampling design", int(cells.finite.sum()))
    blocks = []
    for focal, items in enumerate(cells.finite):
        if items.sum() > 1:
            scale = np.sqrt(own_variances(cells.moments(focal, items)[1]))[:, None]
            sets = linalg.orth(cells.set_columns(focal, items) / scale)
            effects = linalg.orth(np.hstack([sets, studied.members.T[items] / scale]))
            axes = effects @ linalg.null_space(sets.T @ effects)
            blocks.append((axes / scale).T @ cells.differences[focal][items])
    if not sum(map(len, blocks)):
        raise NotIdentifiedError("There is no overall test, as nothing can be compared.")
    z, covariance = cells.model.estimates.combine(np.vstack(blocks))
    scale = (covariance**2).sum() / np.trace(covariance)
    name = "Wald test, adjusted for the sampling design"
    return HypothesisTest.chi_square(name, z @ z / scale, np.trace(covariance) / scale, null)


def impact(cells: CellModel, anchor: Bools, flagged: Bools) -> pd.DataFrame:
    """Return each focal group's mean ability minus the reference group's, on three sets of items.

    `anchor` and `flagged` are (focal groups, items).
    """
    study, parts = cells.study, []
    sds = cells.sds / cells.sds[0] if cells.has_slopes else cells.sds
    names = pd.Index(["all", "unflagged", "anchor"], name="items")
    for focal, finite in enumerate(cells.finite):
        chosen = cells.gap_weights(focal, np.array([finite, ~flagged[focal], anchor[focal]]))
        rows = chosen @ cells.easiness_differences[focal]
        estimate, se = cells.combine(rows)
        estimate += chosen @ cells.offsets[focal]
        if cells.has_slopes:
            rows -= np.nan_to_num(estimate)[:, None] * (chosen @ cells.slope_rows)
            estimate, se = cells.in_reference_sds(estimate, rows)
        table = wald_table(estimate, se**2, names, study.alpha)
        table.insert(0, "n_items", np.count_nonzero(chosen, axis=1))
        parts.append(table.assign(sd_reference=sds[0], sd_focal=sds[focal + 1]))
    return pd.concat(parts, keys=study.groups[1:], names=["focal"])


def covariate_effects(cells: CellModel) -> pd.DataFrame:
    """Return the covariates' effects on ability, under the user's names."""
    table = cells.model.estimates.table(cells.study.alpha)
    names, labels = cells.models.covariates, {}
    for label in table.index:
        name, bracket, level = label.partition("[")
        if name in names:
            labels[label] = names[name] + bracket + level
    table = table.loc[list(labels)]
    if cells.has_slopes:
        rows = (table.index.to_numpy()[:, None] == cells.fit.estimates.labels.to_numpy()) * 1.0
        estimate, se = cells.in_reference_sds(table["estimate"].to_numpy(), rows)
        table = wald_table(estimate, se**2, table.index, cells.study.alpha)
    return table.rename(index=labels).rename_axis("covariate")
