"""The result of `fit`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Floats, Ints
from eirm.display import Summarized, Summary
from eirm.errors import DataError, EirmError, NotIdentifiedError, OptionError, check_choice, listing
from eirm.estimation.fit import Fit
from eirm.estimation.profile import profile, profile_interval
from eirm.inference.comparison import FitStatistics
from eirm.inference.constraints import Hypothesis
from eirm.inference.estimates import Estimates
from eirm.inference.hypothesis import HypothesisTest
from eirm.inference.information import information_curves
from eirm.inference.measurement import Measurement, ResponsePosteriors
from eirm.inference.nesting import ModelSpaces
from eirm.inference.record import FitRecord
from eirm.inference.terms import TermTests, no_effect, term_columns
from eirm.numerics.threads import single_thread
from eirm.results import prediction
from eirm.results.explained import VarianceShares
from eirm.results.extraction import fit_statistics, fitted_model
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.margins.effects import given_rows, marginal_effects
from eirm.results.margins.grid import ReferenceGrid, predictor_rows
from eirm.results.margins.intervals import predicted_table
from eirm.results.margins.means import marginal_means
from eirm.results.margins.mode_errors import ModeErrors
from eirm.results.margins.tables import EffectTable, MarginalMeans
from eirm.results.new_rows import NewRows, for_every_person, new_rows
from eirm.results.plausible.values import plausible_values
from eirm.results.random_effects import RandomEffects, all_effects, labelled
from eirm.results.refitting.bootstrap import Bootstrap, bootstrap
from eirm.results.refitting.changes import FitCall, TermDeletions, drop1
from eirm.results.residuals import residuals
from eirm.results.row_predictors import ModelRows
from eirm.results.scoring import facets, items
from eirm.results.scoring.abilities import abilities
from eirm.results.scoring.form import check_one_response_an_item, form_cells
from eirm.results.scoring.item_grid import ItemGrid
from eirm.results.scoring.items import check_at
from eirm.results.scoring.measurement import item_grid, measurement, person_properties
from eirm.results.scoring.nested_effects import JointItemEffects, needs_joint_effects
from eirm.results.scoring.posteriors import check_has_abilities
from eirm.results.scoring.responses import response_posteriors
from eirm.results.scoring.score_table import on_reporting_scale, population_at, score_table
from eirm.results.spaces import model_spaces
from eirm.results.storage.document import SavedModel
from eirm.results.storage.files import check_model_path, write_model
from eirm.results.storage.privacy import without_persons
from eirm.results.storage.sample import SampleSummary
from eirm.results.summary import fit_notes, fit_warnings, summarize
from eirm.results.tables import interop
from eirm.results.tables.parameters import level_coefficients, parameter_table
from eirm.results.variance import group_sd_table, profiled_variance_table, variance_table
from eirm.simulation.checks import Seed, count_draws, generator
from eirm.writing import Destination

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults

_Interval = Literal["wald", "profile"]
_Scale = Literal["response", "link", "categories"]
_Names = str | Iterable[str] | None


@dataclass(frozen=True, eq=False, repr=False)
class GLMMResult(Summarized):
    """A fitted model. Coefficients are easiness, as in lme4.

    An infinite estimate is ``inf`` or ``-inf`` with a missing error, and one that the data do
    not determine is missing; `warnings` says why. Aliased columns are left out.

    Attributes
    ----------
    params, bse, pvalues : pandas.Series
        The coefficients, their standard errors and their Wald tests, by label.
    llf, aic, bic : float
        The marginal log-likelihood, and the criteria that follow from it.
    record : FitRecord
        How the likelihood was integrated, and why the search stopped.
    notes, warnings : tuple of str
        What was decided about the data, and what needs a look.
    fitted : FittedModel
        All that predicts and scores, without any person.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> model.params.index.tolist()
    ['Intercept', 'btype[T.scold]', 'btype[T.shout]']
    """

    fitted: FittedModel
    _origin: Fit | SampleSummary
    _call: "FitCall[GLMMResult] | None" = None

    @classmethod
    def of(cls, fit: Fit, call: "FitCall[GLMMResult] | None" = None) -> Self:
        """Return the result of a fit, which can be updated if the `call` is known.

        :meta private:
        """
        return cls(fitted_model(fit), fit, call)

    @property
    def _saved(self) -> SampleSummary | None:
        """What a loaded model has in place of its data."""
        return self._origin if isinstance(self._origin, SampleSummary) else None

    @property
    def _fit(self) -> Fit:
        if isinstance(self._origin, SampleSummary):
            raise DataError(
                "This needs the data that the model was fitted to, and a saved model holds no "
                "person's responses or effects. Give new responses in data=, where that is "
                "offered, and predict with effects='marginal' or 'zero'. For all else, fit again."
            )
        return self._origin

    @single_thread()
    def save(self, path: Destination) -> None:
        """Write the model to a JSON file that `eirm.load` opens, in any later release too.

        The file holds no person's id, responses or effect. It is written whole or not at all.

        Parameters
        ----------
        path
            Its name must end in ``.json``. An older file is replaced.

        Raises
        ------
        DataError
            If a coefficient is one person's, as when the id is a fixed factor.

        Examples
        --------
        >>> import tempfile
        >>> import eirm
        >>> model = eirm.fit("r2 ~ 0 + item + (1|id)", eirm.datasets.verbal_aggression())
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/rasch.json")
        ...     eirm.load(f"{folder}/rasch.json").llf == model.llf
        True
        """
        target, model, sample = check_model_path(path), self.fitted, self._saved
        if sample is None:
            model, sample = without_persons(model, self._sample_summary(), self._fit.data)
        write_model(SavedModel(model, sample), target)

    def _sample_summary(self) -> SampleSummary:
        try:
            shares = self.variance_shares
        except EirmError:  # for counts they take another fit, which may fail
            shares = None
        try:
            grid = self.item_grid
        except EirmError:  # the model has no items, or no terms
            grid = None
        return SampleSummary(
            statistics=self.likelihood,
            spaces=self.spaces,
            reference_grid=self.reference_grid,
            item_grid=grid,
            group_sizes=self._group_sizes,
            variance_shares=shares,
            notes=self.notes,
            warnings=self._fit_warnings,
        )

    @cached_property
    def _group_sizes(self) -> Ints | None:
        """The number of persons in each group of `fit_irt`."""
        if self._saved:
            return self._saved.group_sizes
        if (preset := self.fitted.spec.preset) is None:
            return None
        return np.bincount(self._fit.data.sampling.group, minlength=len(preset.groups))

    @property
    def _fit_warnings(self) -> tuple[str, ...]:
        return self._saved.warnings if self._saved else fit_warnings(self.fitted, self._fit.data)

    @property
    def formula(self) -> str:
        """The formula as it was fitted."""
        return self.fitted.recipe.formula.text

    @property
    def estimates(self) -> Estimates:
        """The fixed effects as arrays, aliased columns included."""
        return self.fitted.estimates

    @property
    def params(self) -> pd.Series:
        """The fixed effects."""
        return self.estimates.table()["estimate"]

    @property
    def bse(self) -> pd.Series:
        """Their standard errors, which allow for the variances being estimated."""
        return self.estimates.errors()

    @property
    def tvalues(self) -> pd.Series:
        """Their Wald z statistics."""
        return self.estimates.table()["z"]

    @property
    def pvalues(self) -> pd.Series:
        """Their two-sided p-values."""
        return self.estimates.table()["pvalue"]

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the fixed effects.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.cov_params().shape
        (3, 3)
        """
        return self.estimates.cov_params()

    def conf_int(self, alpha: float = 0.05, *, method: _Interval = "wald") -> pd.DataFrame:
        """Return 1 - `alpha` intervals, `ci_low` and `ci_high`, as `contrast` makes them.

        Parameters
        ----------
        alpha
            Intervals cover ``1 - alpha``.
        method
            "wald" or "profile".

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.conf_int().shape
        (3, 2)
        """
        labels = self.params.index
        table = self.estimates.table(alpha)
        if method != "wald" and len(labels):
            table = self.contrast(np.eye(len(labels)), alpha, method=method).set_axis(labels)
        return table[["ci_low", "ci_high"]]

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return every parameter in one table, as broom's ``tidy`` does.

        Parameters
        ----------
        alpha
            Intervals cover ``1 - alpha``.

        Returns
        -------
        DataFrame
            A row for each coefficient, SD and correlation: `effect` ("fixed" or "random"), `term`,
            `estimate`, `se`, `z`, `pvalue`, `ci_low` and `ci_high`.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.to_frame().index[-1]
        'sd(Intercept|id)'
        """
        return parameter_table(self.fitted, alpha)

    def wald_test(self, hypothesis: Hypothesis) -> HypothesisTest:
        """Test terms, or linear constraints on the coefficients, jointly.

        Parameters
        ----------
        hypothesis
            The names of terms; text with the labels of `params`, or a list of such; a mapping
            from labels to weights; a matrix R for R beta = 0; or a pair (R, q). One term is
            tested as in `wald_test_terms`.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.wald_test("btype:mode").df, model.wald_test("btype[T.shout] = -2").df
        (2, 1)
        """
        if terms := self._term_tests.named(hypothesis):
            return self._term_tests.wald_test(terms)
        return self.estimates.wald_test(self.estimates.constraints(hypothesis))

    @single_thread()
    def lr_test(self, hypothesis: Hypothesis) -> HypothesisTest:
        """Test terms or constraints by refitting under them. It works for infinite estimates too.

        Parameters
        ----------
        hypothesis
            As for `wald_test`. A term must be named with the interactions that contain it.

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.lr_test("mode, btype:mode").df
        3
        """
        if terms := self._term_tests.named(hypothesis):
            matrix, constants, names = self._term_tests.constraints(terms)
            null = no_effect(terms)
            if not names:
                raise NotIdentifiedError(f"Other terms span {listing(terms)}, so there is no test.")
        else:
            matrix, constants, names = self.estimates.constraints(hypothesis).independent()
            null = ", ".join(names)
        statistic = profile(self._fit, matrix)(constants)
        return HypothesisTest.chi_square("Likelihood-ratio test", statistic, len(names), null)

    def t_test(self, hypothesis: Hypothesis) -> "ContrastResults":
        """Test each constraint by itself, with the result that statsmodels gives.

        Parameters
        ----------
        hypothesis
            Constraints on the coefficients, as for `wald_test`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `effect`, `sd`, `tvalue` and `pvalue` by the normal law.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> bool(model.t_test("btype[T.shout] = btype[T.scold]").pvalue < 0.001)
        True
        """
        constraints = self.estimates.constraints(hypothesis)
        return interop.contrast_results(self.estimates.contrast(constraints), constraints.constants)

    @single_thread()
    def contrast(
        self, hypothesis: Hypothesis, alpha: float = 0.05, *, method: _Interval = "wald"
    ) -> pd.DataFrame:
        """Return each constraint's `estimate`, `se`, `z`, `pvalue`, `ci_low` and `ci_high`.

        With ``method="profile"`` the interval holds the values that `lr_test` does not reject;
        an infinite estimate then has one finite end.

        Parameters
        ----------
        hypothesis
            Constraints on the coefficients, as for `wald_test`.
        alpha
            Intervals cover ``1 - alpha``.
        method
            "wald" or "profile".

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.contrast("btype[T.shout] - btype[T.scold]").shape
        (1, 6)
        """
        check_choice("interval method", method, ("wald", "profile"))
        constraints = self.estimates.constraints(hypothesis)
        table = self.estimates.contrast(constraints, alpha)
        if method == "profile":
            ends = np.array([profile_interval(self._fit, row, alpha) for row in constraints.matrix])
            table[["ci_low", "ci_high"]] = ends - constraints.constants[:, None]
        return table

    def bootstrap(
        self,
        n: int = 500,
        *,
        statistic: "Callable[[GLMMResult], object] | None" = None,
        method: Literal["parametric", "cluster"] | None = None,
        alpha: float = 0.05,
        seed: Seed = None,
        n_jobs: int | None = None,
    ) -> Bootstrap:
        """Refit `n` times for percentile intervals of the parameters, or of any statistic.

        Parameters
        ----------
        n
            The number of refits.
        statistic
            A function from a result to a number, or to several as a list, mapping or Series.
            By default the coefficients, SDs and correlations.
        method
            "parametric" draws new responses from the model. "cluster" resamples the clusters of
            `fit`; without any, the widest grouping factor that holds the persons, or the persons.
            The default is "cluster" for a fit with weights or clusters, and else "parametric".
        alpha
            Intervals cover ``1 - alpha``.
        seed
            Makes the draws repeatable, for any `n_jobs`.
        n_jobs
            The number of processes; -1 uses every core.

        Returns
        -------
        Bootstrap

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.bootstrap(5, statistic=lambda refit: refit.icc(), seed=1).draws.shape
        (5, 2)
        """
        if statistic is not None and not callable(statistic):
            raise OptionError("statistic= is a function of a result, such as lambda m: m.icc().")
        of_fit = None if statistic is None else partial(_statistic_of_fit, type(self), statistic)
        return bootstrap(self.fitted, self._fit, of_fit, n, method, alpha, seed, n_jobs)

    def wald_test_terms(self, type: Literal["II", "III"] = "II") -> pd.DataFrame:
        """Test each term.

        Parameters
        ----------
        type
            "II" tests a term given all that do not contain it, as ``car::Anova`` does, and
            depends on no reference level. "III" sets the term's coefficients to zero, which
            beside an interaction tests it at the other variable's reference level only.

        Returns
        -------
        DataFrame
            A row for each term: `statistic`, `df`, `pvalue` and `status`.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.wald_test_terms()["df"].to_dict()
        {'btype': 2, 'mode': 1, 'btype:mode': 2}
        """
        return self._term_tests.table(type)

    @property
    def _term_tests(self) -> TermTests:
        model = self.fitted
        terms = term_columns(model.terms, model.recipe, model.extension.recipes)
        return TermTests(model.estimates, terms, model.is_held)

    @single_thread()
    def drop1(self, terms: _Names = None) -> TermDeletions:
        """Refit without each term in turn, on the same rows.

        Parameters
        ----------
        terms
            By default all that no interaction contains.

        Returns
        -------
        TermDeletions
            Its `table` has each model's `aic`, and the likelihood-ratio test against the whole.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.drop1().table.index.tolist()
        ['<none>', 'btype:mode']
        """
        return drop1(self._fit, self.likelihood, self._term_tests, terms)

    def update(
        self, formula: str | None = None, data: object = None, **options: object
    ) -> "GLMMResult":
        """Fit again with some changes, as R's ``update`` does.

        Parameters
        ----------
        formula
            A dot stands for what that side was. Terms, random terms and offsets can be added and
            taken out.
        data
            Other data. A result that was pickled needs them.
        **options
            Any other argument of `fit`, or for its result of `fit_irt`, as in ``model="3pl"``.

        Returns
        -------
        GLMMResult

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.update(". ~ . - btype:mode + Anger").formula
        'r2 ~ btype + mode + Anger + (1|id)'
        """
        if self._saved:
            raise DataError(
                "A saved model holds neither its data nor their sampling design, so it cannot be "
                "updated. Call fit with the data; fixed= holds this model's items."
            )
        if self._call is None:
            raise OptionError("Only a result of fit or fit_irt can be updated. Fit anew.")
        own = None if self.fitted.spec.preset else self.formula
        return self._call.repeat(own, formula, data, options)

    @cached_property
    def reference_grid(self) -> ReferenceGrid:
        """The levels and covariate means that `marginal_means` averages over."""
        if self._saved and self._saved.reference_grid:
            return self._saved.reference_grid
        return ReferenceGrid.of(self._fit.data)

    def marginal_means(
        self,
        terms: _Names = None,
        by: _Names = None,
        *,
        at: Mapping[str, object] | None = None,
        scale: _Scale = "link",
        effects: Literal["zero", "marginal"] = "zero",
        average: Literal["link", "response"] | None = None,
        weights: Literal["equal", "proportional"] = "equal",
        alpha: float = 0.05,
    ) -> MarginalMeans:
        """Predict each level of some factors, averaged over the others, as emmeans does.

        Parameters
        ----------
        terms
            The columns whose levels are shown, and compared by ``pairs()``.
        by
            Columns within whose levels that is done.
        at
            Values for covariates, which are otherwise at their means, or the levels of a factor
            to keep.
        scale
            "link"; "response" for the probability, expected score or count; or "categories".
        effects
            The random effects: "zero", or "marginal" to average over them.
        average
            "link" averages over the other factors and then transforms, as emmeans does;
            "response" transforms first. The default is "link", except with "marginal" effects,
            guessing, items of different lengths or infinite coefficients.
        weights
            The other factors' levels count equally, or in proportion to their responses.
        alpha
            Intervals cover ``1 - alpha``.

        Returns
        -------
        MarginalMeans
            With a `table` and ``pairs()``.

        References
        ----------
        Searle, S. R., Speed, F. M. and Milliken, G. A. (1980). The American Statistician, 34,
        216-221.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> means = model.marginal_means("mode", by="btype", scale="response")
        >>> means.table.loc["curse", "estimate"].round(2).to_dict()
        {'want': 0.75, 'do': 0.65}
        """
        model, grid = self.fitted, self.reference_grid
        return marginal_means(model, grid, terms, by, at, scale, effects, average, weights, alpha)

    def marginal_effects(
        self,
        terms: _Names = None,
        by: _Names = None,
        *,
        data: object = None,
        scale: _Scale = "response",
        effects: Literal["marginal", "zero"] = "marginal",
        alpha: float = 0.05,
    ) -> EffectTable:
        """Average over the rows what changing a predictor does to their predictions.

        Parameters
        ----------
        terms
            The columns to change; by default all but the items. A factor's levels are compared
            with its first, and a covariate gets its slope.
        by
            Columns within whose levels the rows are averaged.
        data
            The rows to average over, each counting once. By default the fitted ones, with their
            sampling weights.
        scale
            As for `marginal_means`.
        effects
            The random effects: "marginal" to average over them, or "zero".
        alpha
            Intervals cover ``1 - alpha``.

        Returns
        -------
        EffectTable
            Its `table` is indexed by `term` and `contrast`.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.marginal_effects("mode").table["estimate"].round(2).to_dict()
        {('mode', 'do - want'): -0.11}
        """
        model, grid = self.fitted, self.reference_grid
        if data is None:
            frame, weights = predictor_rows(self._fit.data)
        else:
            frame = given_rows(model, grid, data)
            weights = np.ones(len(frame))
        return marginal_effects(model, grid, frame, weights, terms, by, scale, effects, alpha)

    @cached_property
    def variance_shares(self) -> VarianceShares:
        """The variances behind `r_squared` and `icc`."""
        if self._saved and self._saved.variance_shares:
            return self._saved.variance_shares
        return VarianceShares.of(self.fitted, self._fit.data)

    def r_squared(self) -> pd.Series:
        """Return the share of the latent response's variance that the model explains.

        Returns
        -------
        Series
            `marginal`, by the fixed effects, and `conditional`, by all effects.

        References
        ----------
        Nakagawa, S., Johnson, P. C. D. and Schielzeth, H. (2017). Journal of the Royal Society
        Interface, 14, 20170213.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.r_squared().round(2).to_dict()
        {'marginal': 0.14, 'conditional': 0.42}
        """
        return self.variance_shares.r_squared()

    def icc(self, *, by_factor: bool = False) -> pd.Series:
        """Return the intraclass correlation: the random effects' share of the latent variance.

        Parameters
        ----------
        by_factor
            Whether to split the adjusted share by grouping factor.

        Returns
        -------
        Series
            `adjusted`, of the variance that the fixed effects leave, and `unadjusted`, of all.

        References
        ----------
        Nakagawa, S., Johnson, P. C. D. and Schielzeth, H. (2017). Journal of the Royal Society
        Interface, 14, 20170213.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.icc().round(2).to_dict()
        {'adjusted': 0.33, 'unadjusted': 0.29}
        """
        return self.variance_shares.icc(by_factor)

    @cached_property
    def likelihood(self) -> FitStatistics:
        """What `anova` compares."""
        return self._saved.statistics if self._saved else fit_statistics(self._fit)

    @property
    def record(self) -> FitRecord:
        """How the likelihood was integrated, and why the optimizer stopped."""
        return self.fitted.record

    @cached_property
    def spaces(self) -> ModelSpaces | None:
        """What `anova` checks nesting with."""
        return self._saved.spaces if self._saved else model_spaces(self._fit.data)

    @property
    def llf(self) -> float:
        """The marginal log-likelihood, with every constant."""
        return self.fitted.llf

    @property
    def aic(self) -> float:
        """-2 `llf` + 2 parameters."""
        return self.likelihood.aic

    @property
    def bic(self) -> float:
        """BIC with the number of responses, as in lme4."""
        return self.likelihood.bic

    @property
    def bic_persons(self) -> float:
        """BIC with the number of persons, as in ConQuest, BILOG and mirt."""
        return self.likelihood.bic_persons

    def information(
        self,
        abilities: ArrayLike | None = None,
        *,
        by_item: bool = False,
        at: Mapping[str, object] | None = None,
    ) -> pd.DataFrame:
        """Return the test's, or each item's, information curve, for one response to each item.

        Parameters
        ----------
        abilities
            By default 161 points over the persons' mean and four SDs either side.
        by_item
            Whether to give each item's curve in place of their sum.
        at
            As for `difficulties`. If the items measure different abilities, it chooses one.

        Returns
        -------
        DataFrame
            A row for each group and ability, with `information` and the `se` of an ability.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ item + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.information([0])["se"].round(1).tolist()
        [0.5]
        """
        if not by_item:
            items.check_information_adds_up(self.fitted, at)
        curves = self._cells_on_their_abilities(at).curves(self._population)
        return information_curves(curves, abilities, by_item=by_item)

    def _cells_on_their_abilities(self, at: Mapping[str, object] | None) -> items.ItemCells:
        """With several abilities, each curve is in the one, or the sum, that its item measures."""
        if self.fitted.roles.is_multidimensional and not self.fitted.family.counts:
            return items.item_cells(self.fitted, self.item_grid, at)
        return self.item_cells(at)

    def item_cells(self, at: Mapping[str, object] | None = None) -> items.ItemCells:
        """Return the items' curves, with their derivatives in the coefficients.

        :meta private:
        """
        items.check_one_curve(self.fitted)
        return items.item_cells(self.fitted, self.item_grid, at)

    def form(self, at: Mapping[str, object] | None) -> tuple[items.ItemCells, tuple[float, float]]:
        """Return one curve for each item, and the mean and SD of ability, where `at` says.

        :meta private:
        """
        check_has_abilities(self.fitted)
        check_one_response_an_item(self.fitted, self.likelihood.fingerprint.trials is not None)
        cells = form_cells(self.item_cells(at))
        return cells, population_at(self.fitted, self.item_grid, check_at(at))

    @single_thread()
    def score_table(
        self,
        method: str = "eap",
        *,
        items: _Names = None,
        at: Mapping[str, object] | None = None,
        scale: tuple[float, float] | None = None,
    ) -> pd.DataFrame:
        """Return the ability that goes with each raw score, for a person who answers every item.

        Where the raw score is sufficient, as in Rasch and partial credit models, these are the
        values of `abilities`. Elsewhere they are posterior means given the summed score alone.

        Parameters
        ----------
        method
            "eap", or where the raw score is sufficient also "map" or "wle".
        items
            The items of one form; by default all.
        at
            The persons' properties, such as ``{"group": "F"}``, and the facets' levels. By default
            the prior is the whole fitted population, and the facets are at their average.
        scale
            A reporting scale: the score at ability 0, and the points for one unit of ability.

        Returns
        -------
        DataFrame
            By `score`: the `ability`, its `se`, and the `share` of the population that is expected
            to have that score. With `scale`, also `scaled` and `scaled_se`.

        References
        ----------
        Thissen, D., Pommerich, M., Billeaud, K. and Williams, V. S. L. (1995). Applied
        Psychological Measurement, 19, 39-49.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit_irt(eirm.Responses.from_wide(eirm.datasets.lsat()), "2pl")
        >>> model.score_table(scale=(500, 100))["scaled"].round().tolist()
        [310.0, 359.0, 406.0, 455.0, 507.0, 565.0]
        """
        return on_reporting_scale(score_table(self.fitted, *self.form(at), method, items), scale)

    @property
    def _population(self) -> tuple[float, float]:
        """The mean and SD of ability among the fitted persons."""
        return self.item_grid.ability

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._saved.statistics.nobs if self._saved else self._fit.data.nobs

    @property
    def n_persons(self) -> int | None:
        """The number of persons used, if the model knows who they are."""
        return self._saved.statistics.n_persons if self._saved else self._fit.data.n_persons

    @property
    def nagq(self) -> int:
        """The nodes on each axis; 1 is Laplace's approximation."""
        return self.record.integration.nodes

    @property
    def converged(self) -> bool:
        """Whether the fit is at a maximum. A `singular` fit is."""
        return self.record.converged

    @property
    def singular(self) -> bool:
        """Whether a variance is zero or some random effects are perfectly correlated."""
        return self.fitted.singular

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """The warnings that `fit` gave."""
        return self._fit_warnings

    @property
    def notes(self) -> tuple[str, ...]:
        """The rows left out, and how the response was read."""
        return self._saved.notes if self._saved else fit_notes(self.fitted, self._fit.data)

    def summary(self) -> Summary:
        """Return the fit laid out as lme4 does.

        Returns
        -------
        Summary
            It prints as text, and renders as HTML in a notebook.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.summary().title
        'Generalized linear mixed model fit by maximum likelihood'
        """
        return summarize(self.fitted, self.likelihood, self.notes, self.warnings)

    @single_thread()
    def varcorr(self, alpha: float = 0.05, *, method: _Interval = "wald") -> pd.DataFrame:
        """Return the random effects' SDs and correlations, as lme4's ``VarCorr`` data frame.

        Parameters
        ----------
        alpha
            Intervals cover ``1 - alpha``.
        method
            "wald", on the log scale or Fisher's z; or "profile", which refits and also gives an
            interval at a variance of zero.

        Returns
        -------
        DataFrame
            `grp`, `var1` and `var2` name a row. `vcov` is the variance or covariance, and `sdcor`
            the SD or correlation, to which `se`, `ci_low` and `ci_high` belong. `status` says why
            a number is missing.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.varcorr(method="profile")[["ci_low", "ci_high"]].round(1).to_numpy()
        array([[1.2, 1.4]])
        """
        check_choice("interval method", method, ("wald", "profile"))
        if self.fitted.spec.preset is not None:
            return group_sd_table(self.fitted, self._fit if method == "profile" else None, alpha)
        if method == "profile":
            return profiled_variance_table(self.fitted, self._fit, alpha)
        return variance_table(self.fitted, alpha)

    @cached_property
    def _effects(self) -> Mapping[str, LevelEffects]:
        """The effects of every grouping factor, the persons' included."""
        with single_thread():
            return all_effects(self._fit, self.fitted)

    def ranef(self) -> RandomEffects:
        """Return the conditional modes, a frame for each grouping factor, and their variances.

        Returns
        -------
        RandomEffects

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.ranef()["id"].shape
        (316, 1)
        """
        return labelled(self.fitted, self._effects)

    def coef(self) -> dict[str, pd.DataFrame]:
        """Return each level's own coefficients: the fixed effects plus its modes, as in lme4.

        Returns
        -------
        dict
            For each grouping factor, a frame of levels by coefficients.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.coef()["id"].shape
        (316, 6)
        """
        return level_coefficients(self.params, self.ranef())

    @single_thread()
    def abilities(self, method: str = "eap", data: object = None) -> pd.DataFrame:
        """Estimate each person's `ability` and its `se`, with the coefficients taken as known.

        An ability is the person's own effect plus the terms whose role is ability: the latent
        regression, growth, and the effect of, say, their school. Raters and other facets are
        allowed for, and are no part of it.

        Parameters
        ----------
        method
            "eap" (posterior mean), "map" (posterior mode) or "wle" (Warm's, without the prior).
        data
            The responses of new persons, as a long frame or a `Responses`. Under a formula, a
            person with no complete row gets an empty one, and ``attrs["not_scored"]`` counts them.

        Returns
        -------
        DataFrame
            Indexed by person. Its ``attrs`` hold the "reliability", and a "note" on who the
            persons are and what ability includes. With several abilities a person, `ability` and
            `se` each have a column for every dimension.

        References
        ----------
        Warm, T. A. (1989). Psychometrika, 54, 427-450, for the WLE.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ item + Anger + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.abilities().attrs["note"]
        "The persons are the levels of id. Ability is a person's own effect plus Anger."
        """
        if data is None:
            return abilities(self.fitted, self._fit.data, method)
        check_has_abilities(self.fitted)
        new = new_rows(self.fitted, data, with_response=True)
        return for_every_person(abilities(self.fitted, new.data, method), self.fitted, data, new)

    def plausible_values(self, n: int = 10, *, seed: Seed = None, data: Any = None) -> pd.DataFrame:
        """Draw abilities from each person's posterior, for statistics about groups of persons.

        Each of the `n` draws has parameters of its own, drawn from their sampling distribution.
        Put every property that you will compare into the formula, and combine with `eirm.pool`.

        Parameters
        ----------
        n
            The number of draws for each person.
        seed
            A whole number or a NumPy Generator, for draws that can be repeated.
        data
            The responses of new persons, as a long frame or a `Responses`.

        Returns
        -------
        DataFrame
            Indexed by person, on the scale of `abilities`, with the columns ``pv1``, ``pv2``, ...
            With several abilities a person, each of those has a column for every dimension.

        References
        ----------
        Mislevy (1991), Psychometrika.

        Examples
        --------
        >>> import eirm
        >>> long = eirm.datasets.verbal_aggression()
        >>> model = eirm.fit("r2 ~ 0 + item + Gender + (1|id)", long)
        >>> model.plausible_values(5, seed=1).shape
        (316, 5)
        """
        model = self.fitted
        if data is None:
            return plausible_values(model, self._fit.data, self._fit.data, n, seed)
        fitted = self._fit.data if model.shared_effects and not self._saved else None
        new = new_rows(model, data, with_response=True)
        return for_every_person(
            plausible_values(model, new.data, fitted, n, seed), model, data, new
        )

    @cached_property
    def item_grid(self) -> ItemGrid:
        """The items, groups and facets at which `difficulties` are given."""
        self.fitted.spec.require_terms()
        if self._saved and self._saved.item_grid:
            return self._saved.item_grid
        if self._saved:
            raise OptionError(
                "The saved model has no item curves: either its fit gave none, or there was one "
                "for each person. Fit again, with item= and the persons' random effect."
            )
        model, data = self.fitted, self._fit.data
        grid = item_grid(model, data)
        if not needs_joint_effects(model, data):
            return grid
        return replace(grid, joint_effects=JointItemEffects.of(model, data, self._effects))

    @single_thread()
    def difficulties(self, at: Mapping[str, object] | None = None) -> pd.DataFrame:
        """Return each item's `difficulty`, on the scale of `abilities`, and its `se`.

        It is minus the easiness, over any discrimination. Random item effects are included. Fixed
        facets are at their average, and random ones at zero.

        Parameters
        ----------
        at
            Values for facets, such as ``{"rater": "R1", "position": 0}``, or for the person
            properties by which items differ. A list of values adds a level to the index.

        Returns
        -------
        DataFrame
            By item; by group, or by a column such as a tree's node, where the model lets an item
            differ so; and by step for ordered scores.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ item * Gender + (1|id)", eirm.datasets.verbal_aggression())
        >>> len(model.difficulties()), len(model.difficulties(at={"Gender": "M"}))
        (48, 24)
        """
        return items.difficulties(self.fitted, self.item_grid, at)

    @single_thread()
    def thresholds(self, at: Mapping[str, object] | None = None) -> pd.Series:
        """Return the ability at which each score, or a higher one, has a chance of one half.

        These Thurstonian thresholds are always in order. They differ from `difficulties` only for
        partial credit items. Guessing is left aside, and with the cloglog link the chance is 0.63.

        Parameters
        ----------
        at
            As for `difficulties`.

        Returns
        -------
        Series
            Indexed as `difficulties` is, and always by `step`.

        Examples
        --------
        >>> import eirm
        >>> frame = eirm.datasets.verbal_aggression()
        >>> model = eirm.fit("resp ~ 0 + item:step + (1|id)", frame, family="adjacent")
        >>> model.thresholds()["S1WantCurse"].is_monotonic_increasing
        True
        """
        return items.thresholds(self._cells_on_their_abilities(at))

    def fitted_persons(self) -> tuple[pd.DataFrame, Floats | None]:
        """Return the fitted persons' properties, and their sampling weights.

        :meta private:
        """
        return person_properties(self._fit.data), self._fit.data.sampling.weights

    @single_thread()
    def facet_measures(self, facet: str | None = None) -> pd.DataFrame:
        """Return how much harder each rater, or level of another facet, makes the items.

        Parameters
        ----------
        facet
            Its column. By default every facet that has levels, fixed or random.

        Returns
        -------
        DataFrame
            By `facet` and `level`: the `measure`, on the scale of `abilities` and zero for the
            average level, and its `se`. A severe rater has a positive measure.

        Examples
        --------
        >>> import eirm
        >>> frame = eirm.datasets.verbal_aggression()
        >>> model = eirm.fit("r2 ~ btype + mode + (1|id)", frame, facets=["mode"])
        >>> model.facet_measures()["measure"].round(1).to_dict()
        {('mode', 'want'): -0.3, ('mode', 'do'): 0.3}
        """
        return facets.facet_measures(self.fitted, self.item_grid, facet)

    def response_posteriors(self) -> ResponsePosteriors | None:
        """Return the model response by response, or None if `measurement` describes it.

        :meta private:
        """
        if self.fitted.spec.preset is not None:
            return None
        return response_posteriors(self.fitted, self._fit.data, self.item_grid)

    def item_table(self) -> pd.DataFrame:
        """Return the items' curves as `fit_irt` reads them in ``fixed=``.

        :meta private:
        """
        return items.item_table(self.fitted, self.item_grid)

    def measurement(self) -> Measurement:
        """Return a model without facets as a matrix of scores with their curves.

        Returns
        -------
        Measurement

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ item + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.measurement().scores.shape
        (316, 24)
        """
        return measurement(self.fitted, self._fit.data, self.item_grid)

    def predict(
        self,
        data: Any = None,
        *,
        effects: str | Sequence[str] = "conditional",
        scale: _Scale = "response",
        interval: float | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Predict the fitted rows, or those of a new frame or `Responses`.

        Parameters
        ----------
        data
            A long frame or a `Responses`; by default the fitted rows.
        effects
            The random effects: "conditional", at their modes, as in lme4; "marginal", averaged
            over, which gives population rates; or "zero", lme4's ``re.form=NA``. Or a list of
            the grouping factors to take at their modes, such as ``["item"]``, with the others
            at zero. New rows need only the columns that the prediction uses.
        scale
            "response" is the probability, expected count or expected score; "link" the linear
            predictor, a column a step for ordered scores; "categories" each score's probability.
        interval
            The coverage, such as 0.95, of a confidence interval. It allows for the errors of the
            coefficients, and of the variances or the modes where those are used.

        Returns
        -------
        Series or DataFrame
            Labelled as the rows are, and missing where a predictor is or the model has no say.
            With `interval`, the columns are `estimate`, `se`, `ci_low` and `ci_high`.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> new = pd.DataFrame({"btype": ["curse"], "mode": ["do"]})
        >>> model.predict(new, effects="marginal", interval=0.95).round(2).to_numpy()
        array([[0.61, 0.02, 0.58, 0.65]])
        """
        model = self.fitted
        prediction.check_scale(model, scale)
        factors = prediction.chosen_factors(model, effects)
        marginal = isinstance(effects, str) and effects == "marginal"
        if data is None:
            own = self._fit.data
            rows = NewRows(own, slice(None), own.index())
        else:
            rows = prediction.rows_to_predict(model, data, factors, marginal)
        known = model.shared_effects
        if not set(factors) <= set(known):
            known = self._effects
        modes = None
        if factors and interval is not None:
            modes = ModeErrors(ModelRows(model, self._fit.data), self._effects)
        chosen = {name: known[name] for name in factors}
        return predicted_table(model, rows, chosen, scale, marginal, interval, modes)

    def residuals(
        self,
        kind: Literal["deviance", "pearson", "response", "quantile"] = "deviance",
        *,
        seed: Seed = None,
    ) -> pd.Series:
        """Return a residual for each fitted row.

        Parameters
        ----------
        kind
            "deviance" (lme4's default), "pearson" and "response" are at the conditional modes.
            "quantile" residuals are randomized, and standard normal if the model holds.
        seed
            Makes quantile residuals repeatable.

        Returns
        -------
        Series

        References
        ----------
        Dunn, P. K. and Smyth, G. K. (1996). Journal of Computational and Graphical Statistics, 5,
        236-244.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
        >>> round(float(model.residuals("quantile", seed=1).std()), 1)
        1.0
        """
        data = self._fit.data
        values = residuals(ModelRows(self.fitted, data), self._effects, kind, seed)
        return pd.Series(values, data.index(), name="residual")

    @property
    def fittedvalues(self) -> pd.Series:
        """``predict()``, by its name in statsmodels."""
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """The responses minus `fittedvalues`."""
        return self.residuals("response")

    @property
    def model(self) -> interop.ModelNames:
        """The names that statsmodels' ``summary_col``, and maketables, read."""
        return interop.ModelNames(self.fitted.recipe.formula.response, list(self.params.index))

    def simulate(self, n: int = 1, *, seed: Seed = None) -> pd.DataFrame:
        """Draw `n` columns of responses for the fitted rows, with new random effects each time.

        Parameters
        ----------
        n
            The number of columns.
        seed
            Makes the draws repeatable.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.simulate(2, seed=1).shape
        (7584, 2)
        """
        fit = self._fit
        responses = prediction.draws(ModelRows(self.fitted, fit.data), generator(seed))
        draws = {f"sim_{k + 1}": next(responses) for k in range(count_draws(n, self.nobs))}
        if scale := fit.data.scale:
            draws = {name: scale.given(draw, fit.data.scale_rows()) for name, draw in draws.items()}
        return pd.DataFrame(draws, index=fit.data.index())


def _statistic_of_fit(
    kind: type[GLMMResult], statistic: Callable[[GLMMResult], object], fit: Fit
) -> object:
    return statistic(kind.of(fit))
