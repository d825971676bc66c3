"""`person_fit`: whose responses are unlikely for their ability?"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats, Numbers, sum_by
from eirm.diagnostics.curves import tabulate
from eirm.diagnostics.posterior_sums import likelihood_indices, mean_square_sums_by
from eirm.diagnostics.residuals import (
    ResidualBlock,
    infit_outfit,
    mean_squares_by_person,
    residuals,
)
from eirm.display import Section, Summarized, Summary
from eirm.errors import OptionError, explaining_lack_of_memory
from eirm.immutable import protect_fields
from eirm.inference.measurement import FacetModel, ItemModel, Measurement, ResponsePosteriors
from eirm.numerics.threads import single_thread


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class PersonFit(Summarized):
    """The fit of each person.

    Attributes
    ----------
    table
        Indexed by person: `n` responses, `ability` (the WLE, if there is one), `lz`, `lz_star`, its
        one-sided `pvalue`, `infit`, `infit_z`, `outfit`, `outfit_z`, and `status`: "ok", or why
        there is no test.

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


@explaining_lack_of_memory()
@single_thread()
def person_fit(model: ItemModel | Measurement) -> PersonFit:
    """Measure how unlikely each person's responses are at their weighted likelihood estimate.

    `lz` is the log-likelihood less its expectation, over its standard deviation. Estimating the
    ability shrinks its spread; `lz_star` (Snijders' correction) allows for that, and gives the
    p-value. Low values, and mean squares above 1, mark hard items right with easy items wrong.

    Parameters
    ----------
    model
        The result of `fit` or `fit_irt`. With facets or several abilities, the indices are averaged
        over each person's posterior.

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
    if isinstance(model, FacetModel) and (posteriors := model.response_posteriors()) is not None:
        return _by_response(model, posteriors)
    curves = tabulate(model)
    abilities = curves.abilities("wle")
    n_persons = len(curves.scores)
    sums, indices = np.zeros((6, n_persons)), np.full((2, n_persons), np.nan)
    for block in residuals(curves, abilities):
        sums[:, block.persons] = mean_squares_by_person(block)
        indices[:, block.persons] = _likelihood_indices(block)
    extreme = (curves.totals == 0) | (curves.totals == curves.possible)
    columns = {"n": curves.answered.sum(axis=1), "ability": abilities}
    return _result(columns, indices, sums, extreme, curves.measurement.persons)


def _by_response(model: FacetModel, posteriors: ResponsePosteriors) -> PersonFit:
    size = len(posteriors.persons)
    sums, indices, counts = np.zeros((6, size)), np.empty((2, size)), np.zeros((3, size), dtype=int)
    for nodes in posteriors.nodes():
        person, own = nodes.person - nodes.person[0], slice(nodes.person[0], nodes.person[-1] + 1)
        sums[:, own] = mean_square_sums_by(person, person[-1] + 1, nodes, np.ones(len(person)))
        indices[:, own] = likelihood_indices(person, nodes)
        higher = np.arange(posteriors.n_categories)[:, None] > nodes.score
        below_top = np.asarray((nodes.probabilities.any(axis=1) & higher).any(axis=0))
        counts[:, own] = [sum_by(person, marks) for marks in (None, nodes.score > 0, below_top)]
    columns = {"n": counts[0]}
    with suppress(OptionError):
        columns["ability"] = model.abilities("wle")["ability"].to_numpy()
    return _result(columns, indices, sums, (counts[1:] == 0).any(axis=0), posteriors.persons)


def _result(
    first: Mapping[str, Numbers], indices: Floats, sums: Floats, extreme: Bools, persons: pd.Index
) -> PersonFit:
    reasons = {
        "no responses": first["n"] == 0,
        "extreme score": extreme,
        "too few responses": first["n"] < 3,
        "no variance in lz": np.isnan(indices[1]),
    }
    status = np.select(list(reasons.values()), list(reasons), "ok")
    columns = {"lz": indices[0], "lz_star": indices[1], "pvalue": special.ndtr(indices[1])}
    columns |= infit_outfit(sums)
    columns = {name: np.where(status == "ok", values, np.nan) for name, values in columns.items()}
    return PersonFit(pd.DataFrame({**first, **columns, "status": status}, persons.rename("person")))


def _likelihood_indices(block: ResidualBlock) -> Floats:
    """Return lz and lz* (2, persons).

    lz* takes out of the log-likelihood its regression on the score for ability, the part that
    estimating the ability has already used.
    """
    p, at = block.probability, block.position
    slope = block.slope()
    centered = block.log - (p * block.log).sum(axis=1, keepdims=True)
    variance, covariance, information = (
        np.einsum("pi,pi->p", np.einsum("aki,aki,aki->ai", p, a, b)[at], block.answered)
        for a, b in ((centered, centered), (centered, slope), (slope, slope))
    )
    chosen = at[:, None], block.scores, np.arange(p.shape[2])
    excess, score = (np.einsum("pi,pi->p", x[chosen], block.answered) for x in (centered, slope))
    coefficient = covariance / np.maximum(information, 1e-100)
    variances = np.array([variance, variance - coefficient * covariance])
    spread = np.sqrt(np.where(variances > 1e-8, variances, np.nan))
    return np.array([excess, excess - coefficient * score]) / spread
