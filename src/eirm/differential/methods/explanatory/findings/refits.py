"""Smaller models, in which only chosen items and bundles differ between the groups."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.differential.bundles import Bundles, read_bundles
from eirm.differential.interface import OK, Studied
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.models import effect_label
from eirm.differential.study import item_mask
from eirm.errors import NotIdentifiedError, OptionError
from eirm.glmm import GLMMResult
from eirm.inference.comparison import likelihood_ratio_test
from eirm.inference.estimates import wald_table
from eirm.numerics.rank import independent_columns

Items = str | Iterable[str] | None
#: With slopes no two persons share an integral, so a random weight gets few nodes an axis.
#: Guessing skews the posteriors, and with five nodes the likelihood is then off by whole units.
_NODES_WITH_SLOPES, _NODES_WITH_GUESSING = 5, 9


@dataclass(frozen=True, eq=False)
class Refits:
    """The refits of one result.

    Attributes
    ----------
    anchor : (focal groups, items)
    default
        What is studied unless the call says: the bundles, or the flagged items.
    """

    cells: CellModel
    anchor: Bools
    default: Studied

    def together(self, items: Items, bundles: Bundles | None) -> pd.DataFrame:
        """Fit the DIF of `items` and the DBF of `bundles` at once; see `DIFResult.together`."""
        models, study = self.cells.models, self.cells.study
        terms, sets = self._terms(items, bundles), models.further_sets()
        effects = [(focal, row) for focal in range(study.n_focal) for _, _, row in terms]
        model = models.restricted([*sets, *effects])
        rows = [_shift(model, len(sets) + k, focal) for k, (focal, _) in enumerate(effects)]
        estimate, se, status = zip(*rows, strict=True)
        table = wald_table(np.array(estimate), np.square(se), self._index(terms), study.alpha)
        table = table.assign(status=status).reset_index()
        table.attrs = (
            {} if models.sampled else {"llf": model.llf, "aic": model.aic, "bic": model.bic}
        )
        return table

    def random_weights(self, items: Items, bundles: Bundles | None) -> pd.DataFrame:
        """Let each effect in turn vary over persons; see `DIFResult.random_weights`."""
        self.cells.study.require_groups("random_weights()")
        terms = self._terms(items, bundles)
        focals = range(self.cells.study.n_focal)
        rows = [self._random(focal, members) for focal in focals for _, _, members in terms]
        columns = ["estimate", "se", "sd", "correlation", "statistic", "df", "pvalue", "status"]
        return pd.DataFrame(rows, self._index(terms), columns).reset_index()

    def _random(self, focal: int, members: Bools) -> dict[str, float | str]:
        cells, models = self.cells, self.cells.models
        if cells.has_slopes:
            guessed = cells.curves[0].guessing.any()
            models = replace(models, nagq=_NODES_WITH_GUESSING if guessed else _NODES_WITH_SLOPES)
        if not (members & cells.finite[focal]).any():
            return {"status": "no item with a finite estimate"}
        free = cells.study.administered & ~self.anchor
        free[focal] &= ~members
        single = np.eye(len(members), dtype=bool)
        others = [*models.further_sets(), *((g, single[i]) for g, i in np.argwhere(free))]
        rest = [row for group, row in others if group == focal]
        x = np.array([cells.slopes, *rest, members], float)[:, cells.finite[focal]]
        if not independent_columns(x @ x.T)[0][-1]:
            return {"status": "holds the whole anchor"}
        effects = [(focal, members), *others]
        try:
            model = models.restricted(effects, random=True)
        except NotIdentifiedError:
            return {"status": "no finite variance"}
        estimate, se, status = _shift(model, 0, focal)
        if status != OK:
            return {"status": status}
        spread, label = model.varcorr(), models.random_label(focal)
        row = {
            "estimate": estimate,
            "se": se,
            "sd": spread.loc[(spread["var1"] == label) & spread["var2"].isna(), "sdcor"].item(),
            "correlation": spread.loc[spread["var2"] == label, "sdcor"].mean(),
        }
        if cells.has_slopes:
            row["sd"] *= cells.sds[focal + 1]  # the group's spread multiplies all its effects
        if models.sampled:
            return row | {"status": "no test under weights or clusters"}
        if row["sd"] == 0:  # the two models are then one, and differ only by their quadrature
            df = 1 + (spread["var2"] == label).sum()
            return row | {"statistic": 0.0, "df": df, "pvalue": 1.0, "status": OK}
        try:
            test = likelihood_ratio_test(models.restricted(effects), model)
        except OptionError:  # the larger model fits worse
            return row | {"status": "no test, as a fit did not converge"}
        return row | {
            "statistic": test.statistic,
            "df": test.df,
            "pvalue": test.pvalue,
            "status": OK,
        }

    def _terms(self, items: Items, bundles: Bundles | None) -> list[tuple[str, Hashable, Bools]]:
        responses = self.cells.study.responses
        chosen = [self.default] if items is None and bundles is None else []
        if bundles is not None:
            chosen.append(read_bundles(responses, bundles))
        if items is not None:
            mask = item_mask(responses, items, "items")
            chosen.append(Studied("item", responses.items[mask], np.diag(mask)[mask]))
        terms: list[tuple[str, Hashable, Bools]] = [
            (s.kind, *term) for s in chosen for term in zip(s.names, s.members, strict=True)
        ]
        if not terms:
            raise OptionError("No item is flagged. Say what to study with items= or bundles=.")
        return terms

    def _index(self, terms: list[tuple[str, Hashable, Bools]]) -> pd.MultiIndex:
        rows = [(focal, *term[:2]) for focal in self.cells.study.groups[1:] for term in terms]
        return pd.MultiIndex.from_tuples(rows, names=["focal", "kind", "term"])


def _shift(model: GLMMResult, position: int, focal: int) -> tuple[float, float, str]:
    """Return the estimate, error and status of one shift of a restricted model."""
    table, label = model.estimates.table(), effect_label(position, focal)
    if not model.converged:
        return np.nan, np.nan, "did not converge"
    if label not in table.index:
        return np.nan, np.nan, "spanned by earlier terms, or not administered"
    estimate, se = table.loc[label, ["estimate", "se"]]
    return estimate, se, OK if np.isfinite(estimate) else "no finite estimate"
