"""`person_fit`: whose responses are unlikely for their ability?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Floats
from eirm.diagnostics.curves import TabulatedCurves, tabulate
from eirm.diagnostics.residuals import ResidualBlock, infit_outfit, mean_square_sums, residuals
from eirm.display import Section, Summarized, Summary
from eirm.immutable import protect_fields
from eirm.inference.measurement import ItemModel, Measurement
from eirm.numerics.threads import single_thread


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class PersonFit(Summarized):
    """The fit of each person.

    Attributes
    ----------
    table
        Indexed by person: `n` responses, `ability` (WLE), `lz`, `lz_star`, its one-sided `pvalue`,
        `infit`, `infit_z`, `outfit`, `outfit_z`, and `status`: "ok", or why there is no test.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl")
    >>> least_likely = eirm.person_fit(model).table.nsmallest(3, "lz_star")
    >>> (least_likely["pvalue"] < 0.05).tolist()
    [True, True, True]
    """

    table: pd.DataFrame

    def summary(self) -> Summary:
        """Return the count of unlikely patterns and the ten least likely.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl")
        >>> print(eirm.person_fit(model).summary())
        Person fit
        ...
        """
        tested = self.table[self.table["status"] == "ok"]
        line = (
            f"{(tested['pvalue'] < 0.05).sum():,} of {len(tested):,} tested persons have p < .05; "
            f"about {0.05 * len(tested):,.0f} would by chance."
        )
        untested = self.table["status"].value_counts().drop("ok", errors="ignore")
        notes = tuple(f"Not tested ({status}): {n:,}." for status, n in untested.items())
        worst = Section("Least likely patterns", table=tested.nsmallest(10, "lz_star"))
        return Summary("Person fit", (Section(lines=(line,), notes=notes), worst))


@single_thread()
def person_fit(model: ItemModel | Measurement) -> PersonFit:
    """Measure how unlikely each person's responses are at their weighted likelihood estimate.

    `lz` is the log-likelihood less its expectation, over its standard deviation. Estimating the
    ability shrinks its spread; `lz_star` (Snijders' correction) allows for that, and gives the
    p-value. Low values, and mean squares above 1, mark hard items right with easy items wrong.

    Parameters
    ----------
    model
        The result of `fit` or `fit_irt`, with one ability.

    Returns
    -------
    PersonFit
        The indices and mean squares of each person.

    References
    ----------
    Snijders, T. A. B. (2001). Asymptotic null distribution of person fit statistics with
    estimated person parameter. *Psychometrika* 66, 331-342.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.simulate(500, 20, seed=1), "2pl")
    >>> bool(abs(eirm.person_fit(model).table["lz_star"].std() - 1) < 0.1)
    True
    """
    curves = tabulate(model)
    abilities = curves.abilities("wle")
    n_persons, n_items = curves.scores.shape
    sums, indices = np.zeros((6, n_persons)), np.full((2, n_persons), np.nan)
    for block in residuals(curves, abilities):
        sums[:, block.persons] = mean_square_sums(block, np.ones(n_items), 1)
        indices[:, block.persons] = _likelihood_indices(curves, block)
    n = curves.answered.sum(axis=1)
    reasons = {
        "no responses": n == 0,
        "extreme score": (curves.totals == 0) | (curves.totals == curves.possible),
        "too few responses": n < 3,
        "no variance in lz": np.isnan(indices[1]),
    }
    status = np.select(list(reasons.values()), list(reasons), "ok")
    columns = {"lz": indices[0], "lz_star": indices[1], "pvalue": special.ndtr(indices[1])}
    columns |= infit_outfit(sums)
    columns = {name: np.where(status == "ok", values, np.nan) for name, values in columns.items()}
    index = curves.measurement.persons.rename("person")
    return PersonFit(
        pd.DataFrame({"n": n, "ability": abilities, **columns, "status": status}, index)
    )


def _likelihood_indices(curves: TabulatedCurves, block: ResidualBlock) -> Floats:
    """Return lz and lz* (2, persons).

    lz* takes out of the log-likelihood its regression on the score for ability, the part that
    estimating the ability has already used.
    """
    p, at = block.probability, block.position
    slope = curves.grid.interpolate(curves.slope[block.group], block.distinct)
    centered = block.log - (p * block.log).sum(axis=1, keepdims=True)
    variance, covariance, information = (
        np.einsum("pi,pi->p", np.einsum("aki,aki,aki->ai", p, a, b)[at], block.answered)
        for a, b in ((centered, centered), (centered, slope), (slope, slope))
    )
    chosen = at[:, None], curves.scores[block.persons], np.arange(p.shape[2])
    excess, score = (np.einsum("pi,pi->p", x[chosen], block.answered) for x in (centered, slope))
    coefficient = covariance / np.maximum(information, 1e-100)
    variances = np.array([variance, variance - coefficient * covariance])
    spread = np.sqrt(np.where(variances > 1e-8, variances, np.nan))
    return np.array([excess, excess - coefficient * score]) / spread
