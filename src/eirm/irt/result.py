"""The result of `fit_irt`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.display import Section, Summary
from eirm.errors import OptionError, listing
from eirm.inference.comparison import FitStatistics, fingerprint
from eirm.inference.measurement import Measurement
from eirm.irt import tables
from eirm.irt.cells import preset_cells, preset_probabilities
from eirm.irt.estimates import ItemEstimates
from eirm.irt.terms import EqualityTests
from eirm.model.observed import Wide
from eirm.model.presets import ItemResponseModel, ParameterLayout
from eirm.model.presets.binding import known_groups
from eirm.model.presets.definition import SLOPE, B
from eirm.numerics.cells import Cells
from eirm.responses.groups import crossed
from eirm.results.extraction import fit_statistics
from eirm.results.result import GLMMResult
from eirm.results.scoring.form import form_cells
from eirm.results.scoring.items import ItemCells, check_at
from eirm.results.summary import errors_in_words

_CURVES = {
    "1pl": "P = 1 / (1 + exp(-D a (ability - b))), with a = 1",
    "2pl": "P = 1 / (1 + exp(-D a (ability - b)))",
    "3pl": "P = c + (1 - c) / (1 + exp(-D a (ability - b)))",
    "grm": "logit P(score >= k) = D a (ability - bk), and b is the mean of the bk",
    "gpcm": "log P(k) / P(k - 1) = D a (ability - bk), and b is the mean of the bk",
}


class ModelName(str):
    """A model's name, with the two attributes of a ``result.model`` that statsmodels reads."""

    endog_names: str
    exog_names: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class IRTResult(GLMMResult):
    """The result of `fit_irt`: that of `fit`, with tables of the items and the groups.

    A step's curve is that of ``D a (ability - b)``, where D is `scaling`. The same curve has
    ``slope = D a`` and ``intercept = -D a b``. The free ones of these are the `params`, with names
    such as "slope[item1]", "intercept[item1, F]", "intercept2[essay]" and "mean[F]".

    Attributes
    ----------
    items
        Each item's a, b and c.
    groups
        Each group's mean and SD of ability.
    model
        The model's name.
    scaling
        The constant D.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.Responses.from_wide(eirm.datasets.lsat()), "2pl")
    >>> model.items["b"].round(1).tolist()
    [-3.4, -1.4, -0.3, -1.9, -3.1]
    """

    @property
    def model(self) -> ModelName:  # type: ignore[override]
        """The model's name as `fit_irt` takes it, or "mixed" if the items differ in format."""
        formats = set(self._definition.formats)
        name = ModelName(formats.pop() if len(formats) == 1 else "mixed")
        name.endog_names, name.exog_names = super().model
        return name

    @property
    def scaling(self) -> float:
        """The constant D."""
        return self._definition.priors.scaling

    @property
    def items(self) -> pd.DataFrame:
        """`a`, `b`, `c`, `slope` and `intercept`, each with its `_se`, and a `status`.

        With ordered items there are also the steps `b1`, `b2`, ..., whose mean is `b`, and each
        item's `model` and `scores`. The index is the item or, if any parameter differs by group,
        the group and the item. A fixed value has no error.
        """
        if self._definition.split.any():
            return self._items.copy()
        return self._items.iloc[: len(self._definition.items)].droplevel(0).copy()

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's `n_persons`, and the `mean` and `sd` of its abilities with their errors."""
        assert self._group_sizes is not None
        return tables.group_table(self.item_estimates, self._group_sizes)

    def differences(self) -> pd.DataFrame:
        """Return reference minus focal a, b and c, with errors, for the items that are free.

        Returns
        -------
        DataFrame
            By focal group and item. A positive `delta_b` means that the item is easier for the
            focal group.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 8, model="2pl", dif={"item3": -1.0}, seed=1)
        >>> model = eirm.fit_irt(exam, group="group", reference="reference", free={"item3": "b"})
        >>> bool(model.differences()["delta_b"].iloc[0] < -0.5)
        True
        """
        if not self._definition.split.any():
            raise OptionError("No item differs by group. Fit with group= and anchor= or free=.")
        return tables.difference_table(self.item_estimates, self._items)

    def difficulties(self, at: Mapping[str, object] | None = None) -> pd.DataFrame:
        """Return the b of `items` as `fit` gives difficulties: a row for each item and step.

        Parameters
        ----------
        at
            Not used: a result of `fit_irt` has no facets.

        Returns
        -------
        DataFrame
            With `difficulty` and `se`.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit_irt(eirm.Responses.from_wide(eirm.datasets.lsat()), "2pl")
        >>> list(model.difficulties().columns)
        ['difficulty', 'se']
        """
        _check_no_facets(at)
        return tables.difficulty_table(self._definition, self._items)

    def item_cells(self, at: Mapping[str, object] | None = None) -> ItemCells:
        """Return the items' curves, with their derivatives in the coefficients.

        :meta private:
        """
        _check_no_facets(at)
        return preset_cells(self.item_estimates)

    def form(self, at: Mapping[str, object] | None) -> tuple[ItemCells, tuple[float, float]]:
        """Return one curve for each item, and the mean and SD of ability, where `at` says.

        :meta private:
        """
        model, estimates, at = self._definition, self.item_estimates, check_at(at)
        if not at:
            return form_cells(self.item_cells()), self._population
        if set(at) != set(model.group_by):
            raise OptionError(
                f"at= takes the groups' columns: {listing(model.group_by) or 'none'}."
            )
        row = pd.DataFrame({name: [at[name]] for name in model.group_by})
        group = int(known_groups(model, crossed([row[name] for name in row]))[0])
        mean, sd = estimates.layout.ability_values(estimates.point)[group]
        return form_cells(self.item_cells(), group), (float(mean), float(sd))

    @property
    def _population(self) -> tuple[float, float]:
        estimates, sizes = self.item_estimates, self._group_sizes
        means, sds = estimates.layout.ability_values(estimates.point).T
        mean = np.average(means, weights=sizes)
        return float(mean), float(np.sqrt(np.average((means - mean) ** 2 + sds**2, weights=sizes)))

    def item_table(self) -> pd.DataFrame:
        """Return `items`.

        :meta private:
        """
        return self.items

    def measurement(self) -> Measurement:
        """Return the model as item curves, for item fit, information curves and plots.

        Returns
        -------
        Measurement

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit_irt(eirm.Responses.from_wide(eirm.datasets.lsat()), "2pl")
        >>> model.measurement().max_scores.tolist()
        [1, 1, 1, 1, 1]
        """
        data, model, estimates = self._fit.data, self._definition, self.item_estimates
        assert data.source is not None
        layout, shape = estimates.layout, model.used.shape
        mean, sd = layout.ability_values(estimates.point)[data.sampling.group].T
        return Measurement(
            persons=data.persons,
            items=model.items,
            stored_scores=self._scores,
            max_scores=model.steps,
            groups=model.groups,
            group=data.sampling.group.astype(int),
            prior_mean=mean,
            prior_sd=sd,
            weights=data.sampling.weights,
            difficulties=np.reshape(self._item_columns["b"], shape),
            n_item_params=(layout.item_index >= 0).sum(axis=1).max(axis=0),
            probabilities=preset_probabilities(estimates),
            properties=data.source.person_properties,
        )

    def summary(self) -> Summary:
        """Return the fit, the groups and the items in the a, b, c form.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> eirm.fit_irt(eirm.Responses.from_wide(eirm.datasets.lsat()), "2pl").summary().title
        '2PL model, by marginal likelihood'
        """
        model, record, held = self._definition, self.likelihood, self.fitted.held
        lines = (
            f"{record.n_persons:,} persons, {len(model.items):,} items, {record.nobs:,} responses",
            *self.notes,
            f"Log-likelihood {self.llf:.3f}, {record.n_params} parameters, AIC {self.aic:.1f}, "
            f"BIC {self.bic:.1f} (by persons {self.bic_persons:.1f})",
            f"Priors: {record.priors or 'none'}. Errors: {errors_in_words(record)}. "
            f"Grid: {self.record.integration.nodes} nodes.",
            *self._fit_warnings,
        )
        scale = f"The origin is set by {held.origin}.", f"The unit is set by {held.unit}."
        formats = [name for name in _CURVES if name in model.formats]
        curves = [f"{name}: {_CURVES[name]}" for name in formats]
        steps = [f"b{step + 1}" for step in range(tables.n_thresholds(model))]
        names = [name for name in ("a", "b", "c") if name in model.parameters]
        shown = [name + end for name in names for end in ("", "_se")] + steps
        shown += ["model", "status"] if steps and len(formats) > 1 else ["status"]
        sections = (
            Section(lines=lines),
            Section("Abilities", table=self.groups, notes=scale),
            Section("Items", (*curves, f"D = {self.scaling:g}"), self.items[shown]),
        )
        return Summary(f"{record.label}, by marginal likelihood", sections)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """The warnings that `fit_irt` gave."""
        if (np.asarray(self._item_columns["status"]) == tables.OK).all():
            return self._fit_warnings
        status = self._items["status"]
        named = status[status != tables.OK]
        items = named.index.get_level_values("item")
        parts = [f"{why}: {listing(items[named == why].unique())}" for why in named.unique()]
        sentences = ". ".join(part[0].upper() + part[1:] for part in parts)
        return (*self._fit_warnings, *([f"Some items need a look. {sentences}."] if parts else []))

    @property
    def n_persons(self) -> int:
        """The number of persons with a response."""
        return self.likelihood.n_persons or 0

    @cached_property
    def likelihood(self) -> FitStatistics:
        """What `anova` compares."""
        if self._saved:
            return self._saved.statistics
        model, layout = self._definition, self.item_estimates.layout
        scores = self._scores
        seen = scores >= 0
        totals = np.maximum(scores, 0).sum(axis=1)[seen.any(axis=1)]
        # A unit set by convention takes the place of a variance that the slopes absorb.
        unit = layout.ability_index[0, 1] < 0 and (layout.item_index[:, SLOPE] >= 0).any()
        infinite = model.pooled_given.any(axis=1) & ~layout.has_curve
        n_infinite = np.where(model.split[B], infinite.sum(axis=0), infinite.any(axis=0)).sum()
        statistics, ordered = fit_statistics(self._fit), model.steps > 1
        families = sorted({model.families[item].name for item in np.flatnonzero(ordered)})
        return replace(
            statistics,
            n_params=statistics.n_params + int(n_infinite) + layout.n_merged,
            n_variances=int((layout.ability_index[:, 1] >= 0).sum() + unit),
            n_persons=len(totals),
            fingerprint=fingerprint(scores[seen], totals),
            family=f"{' and '.join(families) or 'binomial'} (logit)",
        )

    @cached_property
    def item_estimates(self) -> ItemEstimates:
        """The parameters as arrays by group and item.

        :meta private:
        """
        return ItemEstimates.of(ParameterLayout.of(self._definition), self.estimates)

    @property
    def _term_tests(self) -> EqualityTests:
        return EqualityTests.of(self.item_estimates.layout, self.estimates)

    @property
    def _definition(self) -> ItemResponseModel:
        assert self.fitted.spec.preset is not None
        return self.fitted.spec.preset

    @property
    def _scores(self) -> Cells:
        assert isinstance(self._fit.data.observed, Wide)
        return self._fit.data.observed.scores

    @cached_property
    def _items(self) -> pd.DataFrame:
        return tables.item_table(self._definition, self._item_columns)

    @cached_property
    def _item_columns(self) -> dict[str, ArrayLike]:
        return tables.item_columns(self.item_estimates)

    @property
    def _fit_warnings(self) -> tuple[str, ...]:
        """The warnings that concern the whole fit."""
        if self._saved:
            return self._saved.warnings
        scale, sampling = self.fitted.scale, self._fit.data.sampling
        messages = [*(scale.warnings if scale else ()), *sampling.warnings]
        if self.fitted.record.linearized_replicates:
            messages.append(self.fitted.record.replicate_warning)
        if not self.converged:
            messages.append("The fit did not converge. Priors, or fewer free parameters, may help.")
        if (none := self.item_estimates.without_spread).any():
            where = f" in group {listing(self._definition.groups[none])}" if len(none) > 1 else ""
            messages.append(
                f"The SD of ability is estimated as zero{where}: the answers are too few, or no "
                "more related than by chance."
            )
        return tuple(messages)


def _check_no_facets(at: Mapping[str, object] | None) -> None:
    if at:
        raise OptionError("A result of fit_irt has no facets, so leave at= out.")
