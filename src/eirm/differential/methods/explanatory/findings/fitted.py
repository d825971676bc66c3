"""What a DIF result reads from the explanatory model, once the anchor and the flags are known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from eirm.arrays import Bools
from eirm.differential.bundles import Bundles
from eirm.differential.interface import Studied
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.findings import (
    difficulties,
    explanation,
    score_curves,
    whole_test,
)
from eirm.differential.methods.explanatory.findings.refits import Refits
from eirm.differential.methods.explanatory.pooled.cells import PooledCells
from eirm.differential.methods.explanatory.slopes.crossing import Crossing
from eirm.differential.methods.explanatory.trend.cells import TrendCells
from eirm.differential.methods.explanatory.trend.departures import departures
from eirm.display import Section
from eirm.errors import NotIdentifiedError, TooLargeError, listing
from eirm.glmm import GLMMResult


@dataclass(frozen=True, eq=False)
class ExplanatoryModel:
    """The fit behind a `DIFResult`, which documents the members of the same names.

    Attributes
    ----------
    anchor : (focal groups, items)
    flagged : (focal groups, studied)
    crossing
        The items' own curves, unless no slope is tested.
    searched
        Whether the anchor was searched for.
    """

    cells: CellModel
    studied: Studied
    anchor: Bools
    flagged: Bools
    crossing: Crossing | None = None
    searched: bool = False

    @property
    def model(self) -> GLMMResult:
        return self.cells.model

    @property
    def _by_group(self) -> CellModel:
        """The model with a real group as its reference, for what no reference bears on."""
        return self.cells.members if isinstance(self.cells, PooledCells) else self.cells

    @cached_property
    def omnibus(self) -> whole_test.Omnibus:
        return whole_test.omnibus(self._by_group, self.studied)

    @cached_property
    def impact(self) -> pd.DataFrame:
        flagged = self.flagged
        if self.studied.kind == "bundle":
            flagged = flagged @ self.studied.members
        return whole_test.impact(self.cells, self.anchor, flagged)

    @property
    def refits(self) -> Refits:
        """The smaller models, which by default hold all the bundles or the flagged items."""
        self.cells.study.require_reference("A model with DIF in chosen items")
        studied = self.studied
        if studied.kind == "item":
            chosen = self.flagged.any(axis=0)
            studied = Studied("item", studied.names[chosen], studied.members[chosen])
        return Refits(self.cells, self.anchor, studied)

    def covariate_effects(self) -> pd.DataFrame:
        return whole_test.covariate_effects(self.cells)

    def difficulties(self, unit: str) -> pd.DataFrame:
        return difficulties.difficulties(self.cells, self.anchor, unit)

    def dtf(self) -> score_curves.DTFResult:
        return score_curves.dtf(self.cells, self.crossing, self.anchor, self.searched)

    def departures(self, bins: int) -> pd.DataFrame:
        """Along a covariate, each item's departure from its straight line in some bins."""
        assert isinstance(self.cells, TrendCells)
        return departures(self.cells, bins)

    def conquest(self) -> pd.DataFrame:
        self.cells.study.require_groups("conquest()")
        return difficulties.conquest(self._by_group.rasch or self._by_group)

    def explain(
        self, properties: str | Sequence[str], bundles: Bundles | None
    ) -> explanation.Explanation:
        return explanation.explain(self.cells, properties, bundles)

    def sections(self) -> Iterator[Section]:
        """Yield the summary's sections, which cost a second fit."""
        try:
            yield self.omnibus.section()
        except (NotIdentifiedError, TooLargeError) as error:
            yield Section("Overall test", (str(error),))
        covariates = self.cells.study.covariates
        given = f", given {listing(covariates)}" if covariates else ""
        table = self.impact.drop(columns=["z", "pvalue"])
        unit = ", in reference SDs" if self.cells.has_slopes else ""
        along = self.cells.study.along
        gap = "the span's rise in" if along else "focal minus reference"
        yield Section(f"Impact: {gap} mean ability{unit}{given}", table=table)
