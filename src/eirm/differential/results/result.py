"""The result of `dif` and `dbf`."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self, cast

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.differential.bundles import Bundles
from eirm.differential.grades import B
from eirm.differential.interface import NoModel, Studied
from eirm.differential.plan import Outcome, Plan, Run
from eirm.differential.results.agreement import agreement
from eirm.differential.results.consequences import consequences
from eirm.differential.results.summary import summarize
from eirm.differential.results.table import build_table, joint_table, side_by_side, trace_table
from eirm.differential.study import Study, item_mask
from eirm.display import Summarized, Summary
from eirm.errors import NotIdentifiedError, OptionError, check_choice, listing
from eirm.immutable import protect_fields, protected

if TYPE_CHECKING:
    # A Mantel-Haenszel test should load no estimator.
    from eirm.differential.methods.explanatory.findings.explanation import Explanation
    from eirm.differential.methods.explanatory.findings.fitted import ExplanatoryModel
    from eirm.differential.methods.explanatory.findings.score_curves import DTFResult
    from eirm.differential.methods.explanatory.findings.whole_test import Omnibus
    from eirm.glmm import GLMMResult


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class DIFResult(Summarized):
    """DIF or DBF by one or more methods.

    The members from `model` on need ``method="eirm"``, and raise an `AttributeError` without it.
    If it was given more than once they are the first's; `only` picks another.

    Attributes
    ----------
    table : pandas.DataFrame
        A row per method, item or bundle, and focal group. A positive ``estimate`` favours the
        focal group. Where a number is missing, ``status`` says why.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
    >>> eirm.dif(exam, "group", reference="reference").flagged
    ['item03']
    """

    table: pd.DataFrame
    _outcome: Outcome

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        """Tabulate the runs of a plan.

        :meta private:
        """
        return cls(build_table(outcome), outcome)

    @property
    def study(self) -> Study:
        """The persons, groups and responses."""
        return self._outcome.study

    @property
    def studied(self) -> Studied:
        """The items or bundles that were tested."""
        return self._outcome.studied

    @property
    def shown(self) -> Bools:
        """Which of `studied` have rows in the table."""
        return self._outcome.shown

    @property
    def plan(self) -> Plan:
        """The methods, the anchor and the adjustment that were asked for."""
        return self._outcome.plan

    @property
    def runs(self) -> dict[str, Run]:
        """By method: its options, anchor and findings."""
        return self._outcome.runs

    @property
    def kind(self) -> str:
        """``"item"`` or ``"bundle"``: the column of `table` that names what was studied."""
        return self.studied.kind

    @property
    def methods(self) -> list[str]:
        """The labels in the table's ``method`` column."""
        return list(self.runs)

    @property
    def reference(self) -> Hashable:
        """The reference group's label, or ``"pooled"``."""
        return self.study.groups.tolist()[0]

    @property
    def focal(self) -> list[Hashable]:
        """The focal groups' labels."""
        return self.study.groups.tolist()[1:]

    @property
    def left_out(self) -> dict[str, int]:
        """How many persons were left out, by reason."""
        return self.study.left_out

    @property
    def anchor(self) -> list[str]:
        """The items that anchored every method and focal group; `anchors` has each one's own."""
        common = np.all([run.anchor for run in self.runs.values()], axis=(0, 1))
        return self.study.responses.items[common].tolist()

    @property
    def anchors(self) -> dict[tuple[str, Hashable], list[str]]:
        """The anchor items by method and focal group."""
        return {
            (label, focal): self.study.responses.items[row].tolist()
            for label, run in self.runs.items()
            for focal, row in zip(self.focal, run.anchor, strict=True)
        }

    @property
    def trace(self) -> pd.DataFrame:
        """The search for the anchor: a row per method, stage and focal group.

        In the last stage, ``stopped`` is ``"converged"``, ``"cycle"`` or ``"stage limit"``.
        """
        return trace_table(self._outcome)

    @property
    def doubts(self) -> list[str]:
        """Reasons to distrust the anchor; empty if there are none."""
        return self._outcome.doubts

    @property
    def flagged(self) -> list[str]:
        """The items or bundles that some method grades B or C for some focal group."""
        return self.studied.names[self._flagged()].tolist()

    @property
    def joint(self) -> pd.DataFrame:
        """For each item or bundle, the test that no focal group differs from the reference."""
        return joint_table(self._outcome)

    def summary(self) -> Summary:
        """Lay out the result.

        Returns
        -------
        Summary
            One method's table, or several methods side by side.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> result = eirm.dif(exam, "group", reference="reference", method="mh")
        >>> result.summary().title
        'Differential item functioning by group'
        """
        return summarize(self._outcome, self.table)

    def side_by_side(self) -> pd.DataFrame:
        """Set the methods' results beside each other.

        Returns
        -------
        pandas.DataFrame
            A row per item and focal group, and columns (method, statistic).

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> result = eirm.dif(exam, "group", reference="reference", method=["mh", "std"])
        >>> result.side_by_side().loc["item03", ("std", "grade")].tolist()
        ['C']
        """
        return side_by_side(self.table, self.kind)

    def agreement(self) -> pd.DataFrame:
        """Compare each pair of methods on the rows that both graded.

        Returns
        -------
        pandas.DataFrame
            ``n`` rows compared; the shares with the ``same_sign``, ``same_grade`` and
            ``same_flag`` (B or C against A); Cohen's ``kappa`` of the flags; how many were
            flagged by both or by one only; and Pearson's and Spearman's correlation of estimates.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> result = eirm.dif(exam, "group", reference="reference", method=["mh", "std"])
        >>> result.agreement()["same_flag"].tolist()
        [1.0]
        """
        return agreement(self.runs, self.shown)

    def only(self, method: str) -> "DIFResult":
        """Return the result of one of the methods.

        Parameters
        ----------
        method : str
            One of `methods`.

        Returns
        -------
        DIFResult

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> result = eirm.dif(exam, "group", reference="reference", method=["mh", "std"])
        >>> result.only("std").methods
        ['std']
        """
        check_choice("method", method, self.runs)
        table = self.table
        plan = replace(self.plan, methods={method: self.plan.methods[method]})
        outcome = replace(self._outcome, plan=plan, runs={method: self.runs[method]})
        return DIFResult(table[table["method"] == method].reset_index(drop=True), outcome)

    def consequences(
        self, cut: float | None = None, items: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Show what dropping items does to each group's scores and pass rate.

        Parameters
        ----------
        cut : float, optional
            The lowest passing score on the full test: points or, below 1, a share of the points.
        items : list of str, optional
            The items to drop; by default those flagged, or all those of the flagged bundles.

        Returns
        -------
        pandas.DataFrame
            A row per group: the ``mean`` share of points and the ``gap`` to the reference in
            standard deviations, each also ``_after`` the drop. With a cut, the ``pass_rate``;
            ``pass_rate_after``, at the same share of the remaining points; and
            ``pass_rate_equated``, at the cut that passes as many persons in all as before.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> result = eirm.dif(exam, "group", reference="reference", method="mh")
        >>> result.consequences(cut=5).index.tolist()
        ['reference', 'focal']
        """
        return consequences(self.study, self._dropped(items), cut)

    def without(self, items: Iterable[str] | None = None) -> "DIFResult":
        """Run the same analysis without some items.

        Parameters
        ----------
        items : list of str, optional
            The items to drop; by default those flagged, or all those of the flagged bundles.

        Returns
        -------
        DIFResult

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> result = eirm.dif(exam, "group", reference="reference", method="mh")
        >>> result.without().flagged
        []
        """
        kept = ~self._dropped(items)
        if kept.sum() < 2:
            raise OptionError("Fewer than two items would be left. Name fewer with items=.")
        left = self.studied.count(kept) > 0
        if not (left & self.shown).any():
            raise OptionError(f"No studied {self.kind} would be left. Name fewer with items=.")
        responses = self.study.responses.select(items=kept)
        if self.kind == "item":
            studied = Studied.every_item(responses.items)
        else:
            members = self.studied.members[np.ix_(left, kept)]
            studied = Studied("bundle", self.studied.names[left], members)
        anchor = None if self.plan.anchor is None else self.plan.anchor[..., kept]
        study = replace(self.study, responses=responses)
        return DIFResult.of(replace(self.plan, anchor=anchor).run(study, studied, self.shown[left]))

    @property
    def model(self) -> "GLMMResult":
        """The explanatory model with an easiness for each item in each group, as from `fit`."""
        return self._explanatory("model").model

    @property
    def omnibus(self) -> "Omnibus":
        """The test of no DIF in any item, or of no DBF in any bundle. It takes one more fit."""
        return self._explanatory("omnibus").omnibus

    @property
    def impact(self) -> pd.DataFrame:
        """Focal minus reference mean ability, on all items, the unflagged ones and the anchor."""
        return protected(self._explanatory("impact").impact)

    @property
    def covariate_effects(self) -> pd.DataFrame:
        """The effects of ``covariates=`` on ability."""
        return self._explanatory("covariate_effects").covariate_effects()

    def difficulties(self, unit: Literal["logit", "sd"] = "logit") -> pd.DataFrame:
        """Return each item's difficulty in each group, on the scale that the anchor sets.

        The reference group's mean ability is zero. Its difficulty minus a focal group's is the
        item's DIF. An ordered item's difficulty is the mean of its steps'.

        Parameters
        ----------
        unit : {"logit", "sd"}
            ``"sd"`` divides by the reference group's ability SD, as programs such as BILOG-MG do
            that fix the SD at one.

        Returns
        -------
        pandas.DataFrame
            ``difficulty`` and ``se``, by item and group.

        References
        ----------
        Latifi, Bulut, Gierl, Christie and Jeeva (2016), SAGE Open.

        Examples
        --------
        >>> import eirm
        >>> result = eirm.dif(eirm.simulate(500, 6, seed=1), "group", reference="reference")
        >>> result.difficulties("sd").shape
        (12, 2)
        """
        return self._explanatory("difficulties").difficulties(unit)

    def dtf(self) -> "DTFResult":
        """Add up the items' DIF to differential test functioning, in points of the total score.

        Returns
        -------
        DTFResult
            The signed and the unsigned difference between the groups' test curves, with intervals,
            and the curves, which `eirm.plots.dtf` draws.

        References
        ----------
        Chalmers, Counsell and Flora (2016), Educational and Psychological Measurement 76.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> eirm.dif(exam, "group", reference="reference").dtf().table["signed"].round(1).item()
        -0.2
        """
        return self._explanatory("dtf").dtf()

    def conquest(self) -> pd.DataFrame:
        """Return the model item + group + item*group, in ConQuest's sum-to-zero difficulties.

        It is the Rasch model whichever one the table uses. Only items that are finite in every
        group enter the sums, and the anchor plays no part.

        Returns
        -------
        pandas.DataFrame
            By item and group: ``item_difficulty``, ``group_difficulty`` and the interaction as
            ``estimate``. With two groups it is half the DIF, and ``size`` is Paek's class.

        References
        ----------
        Santelices and Wilson (2012), Educational and Psychological Measurement.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 6, dif={"item3": -1.2}, seed=1)
        >>> eirm.dif(exam, "group", reference="reference").conquest().loc["item3", "size"].tolist()
        ['large', 'large']
        """
        return self._explanatory("conquest").conquest()

    def explain(
        self, properties: str | Sequence[str] = (), *, bundles: Bundles | None = None
    ) -> "Explanation":
        """Regress the items' DIF on item properties and bundles, against the spread between items.

        No anchor is needed: DIF that all items share cannot be told from the gap in ability.

        Parameters
        ----------
        properties : str or list of str
            Item properties. A number enters as a slope, and a factor's levels are compared with
            its first.
        bundles : str or mapping, optional
            Bundles, as in `eirm.dbf`, that each enter as an indicator.

        Returns
        -------
        Explanation
            The effects in ``table``, the share explained in ``variance``, and ``residuals``.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(500, 8, bundles=2, seed=1)
        >>> eirm.dif(exam, "group", reference="reference").explain("bundle").table["term"].tolist()
        ['bundle[bundle2]']
        """
        return self._explanatory("explain").explain(properties, bundles)

    def together(
        self, items: str | Iterable[str] | None = None, bundles: Bundles | None = None
    ) -> pd.DataFrame:
        """Fit the DIF of some items and the DBF of some bundles in one model, each given the rest.

        All other items are taken to be fair. An item's DIF is on top of its bundles' DBF. A term
        that earlier terms span is dropped, and those are then measured against it.

        Parameters
        ----------
        items : str or list of str, optional
            With neither argument, the flagged items of a `dif` result.
        bundles : str or mapping, optional
            With neither argument, the bundles of a `dbf` result.

        Returns
        -------
        pandas.DataFrame
            A row per focal group and term. ``.attrs`` has the model's llf, aic and bic.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 6, dif={"item3": -1.2}, seed=1)
        >>> eirm.dif(exam, "group", reference="reference").together()["term"].tolist()
        ['item3']
        """
        return self._explanatory("together").refits.together(items, bundles)

    def random_weights(
        self, items: str | Iterable[str] | None = None, bundles: Bundles | None = None
    ) -> pd.DataFrame:
        """Let the DIF of each item or bundle in turn vary over the focal group's persons.

        Items outside the anchor keep their own fixed DIF.

        Parameters
        ----------
        items : str or list of str, optional
            With neither argument, the flagged items of a `dif` result.
        bundles : str or mapping, optional
            With neither argument, the bundles of a `dbf` result.

        Returns
        -------
        pandas.DataFrame
            A row per focal group and term: the mean effect (``estimate``, ``se``), its ``sd`` over
            persons and ``correlation`` with ability, and the likelihood-ratio test of no variance,
            from equal parts of chi-square on 1 and 2 df. A single right-or-wrong item cannot show
            a correlation too: it has none, and a test on 0 and 1 df.

        Examples
        --------
        >>> import eirm
        >>> result = eirm.dif(eirm.simulate(300, 6, seed=1), "group", reference="reference")
        >>> result.random_weights(items="item3")["term"].tolist()
        ['item3']
        """
        return self._explanatory("random_weights").refits.random_weights(items, bundles)

    def _explanatory(self, member: str) -> "ExplanatoryModel":
        for run in self.runs.values():
            model = run.findings.model
            if isinstance(model, NoModel):
                raise NotIdentifiedError(model.reason)
            if model is not None:
                return cast("ExplanatoryModel", model)
        raise AttributeError(
            f'The result of {listing(self.runs)} has no {member!r}. It comes with method="eirm".'
        )

    def _flagged(self) -> Bools:
        grades = [run.statistics.grade for run in self.runs.values()]
        return self.shown & (np.max(grades, axis=(0, 1)) >= B)

    def _dropped(self, items: Iterable[str] | None) -> Bools:
        if items is None:
            return np.count_nonzero(self.studied.members[self._flagged()], axis=0) > 0
        return item_mask(self.study.responses, items, "items")
