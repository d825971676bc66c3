"""The result of `dif` and `dbf`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.differential.grades import B
from eirm.differential.interface import Lazy, Studied
from eirm.differential.results.agreement import agreement
from eirm.differential.results.consequences import consequences
from eirm.differential.results.summary import side_by_side, summarize
from eirm.differential.results.table import Run, joint_table
from eirm.differential.study import Study, item_mask
from eirm.display import Summarized, Summary
from eirm.errors import OptionError, check_choice, listing

if TYPE_CHECKING:
    from eirm.differential.driver import Plan


@dataclass(frozen=True, eq=False, repr=False)
class DIFResult(Summarized):
    """DIF or DBF by one or more methods.

    A method may add attributes: the explanatory model gives ``omnibus``, ``impact`` and ``model``.
    Where several methods give the same one, it is the first's; `only` picks another.

    Attributes
    ----------
    table
        A row per method, item or bundle, and focal group. A positive ``estimate`` favours the
        focal group. Where a number is missing, ``status`` says why.
    study
        The persons, groups and responses that were analysed.
    runs
        By method: its options, anchor and findings.
    """

    table: pd.DataFrame
    study: Study
    studied: Studied
    runs: dict[str, Run]
    plan: "Plan"
    shown: Bools

    @property
    def kind(self) -> str:
        """``"item"`` or ``"bundle"``: the column of `table` that names what was studied."""
        return self.studied.kind

    @property
    def methods(self) -> list[str]:
        """The labels in the table's ``method`` column."""
        return list(self.runs)

    @property
    def reference(self) -> Any:
        """The reference group's label."""
        return self.study.groups.tolist()[0]

    @property
    def focal(self) -> list[Any]:
        """The focal groups' labels."""
        return self.study.groups.tolist()[1:]

    @property
    def left_out(self) -> dict[str, int]:
        """How many persons were left out, by reason."""
        return dict(self.study.left_out)

    @property
    def anchor(self) -> list[str]:
        """The items that anchored every method and focal group; `anchors` has each one's own."""
        common = np.all([run.anchor for run in self.runs.values()], axis=(0, 1))
        return self.study.responses.items[common].tolist()

    @property
    def anchors(self) -> dict[tuple[str, Any], list[str]]:
        """The anchor items by method and focal group."""
        return {
            (label, focal): self.study.responses.items[row].tolist()
            for label, run in self.runs.items()
            for focal, row in zip(self.focal, run.anchor, strict=True)
        }

    @property
    def trace(self) -> pd.DataFrame:
        """The search for the anchor: a row per method, stage and focal group."""
        items, administered = self.study.responses.items, self.study.administered
        rows = [
            (label, focal, number, anchor.sum(), items[met & ~anchor].tolist(), items[bad].tolist())
            for label, run in self.runs.items()
            for number, stage in enumerate(run.stages, start=1)
            for focal, met, anchor, bad in zip(
                self.focal, administered, stage.anchor, stage.statistics.grade >= B, strict=True
            )
        ]
        columns = ["method", "focal", "stage", "n_anchor", "excluded", "flagged"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def doubts(self) -> list[str]:
        """Reasons to distrust the anchor; empty if there are none."""
        return [
            f"{label}: {why}" for label, run in self.runs.items() for why in run.findings.doubts
        ]

    @property
    def flagged(self) -> list[Any]:
        """The items or bundles that some method grades B or C for some focal group."""
        return self.studied.names[self._flagged()].tolist()

    @property
    def joint(self) -> pd.DataFrame:
        """For each item or bundle, the test that no focal group differs from the reference."""
        return joint_table(self.studied, self.runs, self.plan.adjust, self.shown)

    def summary(self) -> Summary:
        """Lay out the result: one method's table, or several methods side by side."""
        return summarize(self)

    def side_by_side(self) -> pd.DataFrame:
        """Return the table with a row per item and focal group, and columns for each method."""
        return side_by_side(self)

    def agreement(self) -> pd.DataFrame:
        """Compare each pair of methods on the rows that both graded.

        Returns
        -------
        pandas.DataFrame
            ``n`` rows compared; the shares with the ``same_sign``, ``same_grade`` and
            ``same_flag`` (B or C against A); Cohen's ``kappa`` of the flags; how many were
            flagged by both or by one only; and Pearson's and Spearman's correlation of estimates.
        """
        return agreement(self.runs, self.shown)

    def only(self, method: str) -> "DIFResult":
        """Return the result of one of the methods."""
        check_choice("method", method, self.runs)
        return replace(
            self,
            table=self.table[self.table["method"] == method].reset_index(drop=True),
            runs={method: self.runs[method]},
            plan=replace(self.plan, methods={method: self.plan.methods[method]}),
        )

    def consequences(
        self, cut: float | None = None, items: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Show what dropping items does to each group's scores and pass rate.

        Parameters
        ----------
        cut
            The lowest passing score on the full test: points or, below 1, a share of the points.
        items
            The items to drop; by default those flagged, or all those of the flagged bundles.

        Returns
        -------
        pandas.DataFrame
            A row per group: the ``mean`` share of points and the ``gap`` to the reference in
            standard deviations, each also ``_after`` the drop. With a cut, the ``pass_rate``;
            ``pass_rate_after``, at the same share of the remaining points; and
            ``pass_rate_equated``, at the cut that passes as many persons in all as before.
        """
        return consequences(self.study, self._dropped(items), cut)

    def without(self, items: Iterable[str] | None = None) -> "DIFResult":
        """Run the same analysis without some items; by default, without those flagged."""
        kept = ~self._dropped(items)
        if kept.sum() < 2:
            raise OptionError("Fewer than two items would be left. Name fewer with items=.")
        responses = self.study.responses
        study = replace(self.study, responses=responses.select(items=responses.items[kept]))
        members = self.studied.members[:, kept]
        left = members.any(axis=1)
        if not (left & self.shown).any():
            raise OptionError(f"No studied {self.kind} would be left. Name fewer with items=.")
        studied = Studied(self.kind, self.studied.names[left], members[left])
        anchor = None if self.plan.anchor is None else self.plan.anchor[kept]
        return replace(self.plan, anchor=anchor).carry_out(study, studied, self.shown[left])

    def _flagged(self) -> Bools:
        grades = [run.statistics.grade for run in self.runs.values()]
        return self.shown & (np.max(grades, axis=(0, 1)) >= B)

    def _dropped(self, items: Iterable[str] | None) -> Bools:
        if items is None:
            return self._flagged() @ self.studied.members
        return item_mask(self.study.responses, items, "items")

    def __getattr__(self, name: str) -> Any:
        # Unpickling looks up attributes before there are any runs.
        runs = self.__dict__.get("runs", {})
        for run in runs.values():
            if name in run.findings.views:
                view = run.findings.views[name]
                return view.get() if isinstance(view, Lazy) else view
        hint = ' It comes with method="eirm".' if name in ("omnibus", "impact", "model") else ""
        raise AttributeError(f"The result of {listing(runs)} has no {name!r}.{hint}")

    def __dir__(self) -> list[str]:
        views = (name for run in self.runs.values() for name in run.findings.views)
        return [*super().__dir__(), *views]
