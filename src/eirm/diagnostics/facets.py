"""`facet_fit`: how severe is each rater, and does each rate as the model expects?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import sum_by
from eirm.diagnostics.posterior_sums import mean_square_sums_by, response_weights
from eirm.diagnostics.residuals import infit_outfit
from eirm.display import Section, Summarized, Summary
from eirm.errors import DataError
from eirm.immutable import protect_fields
from eirm.inference.measurement import FacetModel
from eirm.numerics.threads import single_thread


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class FacetFit(Summarized):
    """The measure and the fit of each level of the facets.

    Attributes
    ----------
    table
        Indexed by `facet` and `level`: `n` responses, their `mean` score, the `measure` with its
        `se`, `infit` and `outfit`. A severe rater has a positive measure, and an erratic one has
        mean squares above 1.

    Examples
    --------
    >>> import eirm
    >>> frame = eirm.datasets.verbal_aggression()
    >>> model = eirm.fit("r2 ~ btype + situ + (1|id)", frame, facets=["situ"])
    >>> eirm.facet_fit(model).table["n"].tolist()
    [3792, 3792]
    """

    table: pd.DataFrame

    def summary(self) -> Summary:
        """Return a table for each facet.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> frame = eirm.datasets.verbal_aggression()
        >>> model = eirm.fit("r2 ~ btype + situ + (1|id)", frame, facets=["situ"])
        >>> print(eirm.facet_fit(model).summary())
        Facet measures and fit
        ...
        """
        facets = self.table.index.unique("facet")
        sections = tuple(Section(str(name), table=self.table.loc[name]) for name in facets)
        note = Section(notes=("A positive measure makes the items harder than on average.",))
        return Summary("Facet measures and fit", (*sections, note))


@single_thread()
def facet_fit(model: FacetModel, facet: str | None = None) -> FacetFit:
    """Give each rater, or level of another facet, its measure with infit and outfit.

    The squared residuals are averaged over each person's posterior, so both mean squares centre
    on 1 under the model.

    Parameters
    ----------
    model
        A result of `fit` with a facet that has levels, fixed or random.
    facet
        Its column. By default every such facet.

    Returns
    -------
    FacetFit

    Examples
    --------
    >>> import eirm
    >>> frame = eirm.datasets.verbal_aggression()
    >>> model = eirm.fit("r2 ~ btype + situ + (1|id)", frame, facets=["situ"])
    >>> eirm.facet_fit(model).table["infit"].round(1).tolist()
    [1.0, 1.0]
    """
    if not isinstance(model, FacetModel):
        raise DataError(f"Expected the result of eirm.fit, not {type(model).__name__}.")
    measures, posteriors = model.facet_measures(facet), model.response_posteriors()
    assert posteriors is not None
    facets = {name: posteriors.facets[name] for name in measures.index.unique("facet")}
    sums = {name: np.zeros((9, len(levels))) for name, (_, levels) in facets.items()}
    for nodes in posteriors.nodes():
        weights = response_weights(posteriors, nodes)
        for name, (codes, levels) in facets.items():
            level, size = codes[nodes.rows], len(levels)
            sums[name][:6] += mean_square_sums_by(level, size, nodes, weights)
            sums[name][6:] += [
                sum_by(level, x, size) for x in (None, weights, weights * nodes.score)
            ]
    tables = {}
    for name, (_, levels) in facets.items():
        used = sums[name][6] > 0
        (n, weight, points), squares = sums[name][6:, used], infit_outfit(sums[name][:6, used])
        columns = {"n": n.astype(int), "mean": points / weight}
        columns |= {key: squares[key] for key in ("infit", "outfit")}
        tables[name] = pd.DataFrame(columns, levels[used])
    table = measures.join(pd.concat(tables, names=["facet", "level"]))
    return FacetFit(table[["n", "mean", "measure", "se", "infit", "outfit"]])
