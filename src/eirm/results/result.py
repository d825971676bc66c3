"""The result of `fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.display import Summary
from eirm.errors import OptionError, check_choice
from eirm.estimation.fit import Fit
from eirm.estimation.profile import Profile, profile_interval
from eirm.inference.comparison import FitStatistics
from eirm.inference.constraints import Hypothesis
from eirm.inference.estimates import Estimates
from eirm.inference.fitted import ModelSummaries
from eirm.inference.hypothesis import HypothesisTest
from eirm.inference.measurement import Measurement
from eirm.inference.nesting import ModelSpaces
from eirm.inference.record import FitRecord
from eirm.numerics.threads import single_thread
from eirm.results import items, prediction
from eirm.results.abilities import abilities, check_person_effect
from eirm.results.bootstrap import Bootstrap, bootstrap
from eirm.results.extraction import fit_statistics, fitted_model
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import new_rows
from eirm.results.random_effects import RandomEffects, labelled, level_effects
from eirm.results.spaces import model_spaces
from eirm.results.summary import fit_notes, fit_warnings, summarize
from eirm.results.variance import variance_table
from eirm.simulation.checks import Seed, count_draws, generator

_Interval = Literal["wald", "profile"]


@dataclass(frozen=True, eq=False, repr=False)
class GLMMResult(ModelSummaries):
    """A fitted model. Coefficients are easiness, as in lme4.

    An infinite estimate is ``inf`` or ``-inf`` with a missing error, and one that the data do
    not determine is missing; `warnings` says why. Aliased columns are left out.
    """

    fitted: FittedModel
    _fit: Fit

    @classmethod
    def of(cls, fit: Fit) -> Self:
        """Return the result of a fit."""
        return cls(fitted_model(fit), fit)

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
        return self.estimates.table()["se"]

    @property
    def tvalues(self) -> pd.Series:
        """Their Wald z statistics."""
        return self.estimates.table()["z"]

    @property
    def pvalues(self) -> pd.Series:
        """Their two-sided p-values."""
        return self.estimates.table()["pvalue"]

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the fixed effects."""
        return self.estimates.cov_params()

    def conf_int(self, alpha: float = 0.05, *, method: _Interval = "wald") -> pd.DataFrame:
        """Return 1 - `alpha` intervals, `ci_low` and `ci_high`, as `contrast` makes them."""
        labels = self.params.index
        table = self.estimates.table(alpha)
        if method != "wald" and len(labels):
            table = self.contrast(np.eye(len(labels)), alpha, method=method).set_axis(labels)
        return table[["ci_low", "ci_high"]]

    def wald_test(self, hypothesis: Hypothesis) -> HypothesisTest:
        """Test linear constraints on the fixed effects jointly.

        `hypothesis` is text with the labels of `params`, a list of such, a mapping from labels
        to weights, a matrix R for R beta = 0, or a pair (R, q).

        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.wald_test("btype[T.shout] = 2 * btype[T.scold]").df
        1
        """
        return self.estimates.wald_test(self.estimates.constraints(hypothesis))

    @single_thread()
    def lr_test(self, hypothesis: Hypothesis) -> HypothesisTest:
        """Test the constraints by refitting under them. It works for infinite estimates too."""
        matrix, constants, names = self.estimates.constraints(hypothesis).independent()
        statistic, null = Profile(self._fit, matrix)(constants), ", ".join(names)
        return HypothesisTest.chi_square("Likelihood-ratio test", statistic, len(names), null)

    @single_thread()
    def contrast(
        self, hypothesis: Hypothesis, alpha: float = 0.05, *, method: _Interval = "wald"
    ) -> pd.DataFrame:
        """Return each constraint's `estimate`, `se`, `z`, `pvalue`, `ci_low` and `ci_high`.

        With ``method="profile"`` the interval holds the values that `lr_test` does not reject;
        an infinite estimate then has one finite end.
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
        method: Literal["parametric", "cluster"] | None = None,
        alpha: float = 0.05,
        seed: Seed = None,
        n_jobs: int | None = None,
    ) -> Bootstrap:
        """Refit `n` times for percentile intervals of the fixed effects, SDs and correlations.

        "parametric" draws new responses from the model. "cluster" resamples the clusters of
        `fit`; without any, the widest grouping factor that holds the persons, or the persons.
        The default is "cluster" for a fit with weights or clusters, and "parametric" otherwise.
        """
        return bootstrap(self.fitted, self._fit.data, n, method, alpha, seed, n_jobs)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test each fixed term given all others: `statistic`, `df`, `pvalue` and `status`."""
        return self.estimates.term_tests(self.fitted.terms)

    @cached_property
    def likelihood(self) -> FitStatistics:
        """What `anova` compares."""
        return fit_statistics(self._fit)

    @property
    def record(self) -> FitRecord:
        """How the likelihood was integrated, and why the optimizer stopped."""
        return self.fitted.record

    @cached_property
    def spaces(self) -> ModelSpaces:
        """What `anova` checks nesting with."""
        return model_spaces(self._fit.data)

    @property
    def llf(self) -> float:
        """The marginal log-likelihood, with every constant."""
        return self.fitted.llf

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.data.nobs

    @property
    def n_persons(self) -> int | None:
        """The number of persons used, if the model knows who they are."""
        return self._fit.data.n_persons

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
        return fit_warnings(self.fitted, self._fit.data)

    @property
    def notes(self) -> tuple[str, ...]:
        """The rows left out, and how the response was read."""
        return fit_notes(self.fitted, self._fit.data)

    def summary(self) -> Summary:
        """Return the fit laid out as lme4 does."""
        return summarize(self.fitted, self.likelihood, self.notes, self.warnings)

    def varcorr(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the random effects' SDs and correlations, as lme4's ``VarCorr`` data frame.

        `grp`, `var1` and `var2` name a row. `vcov` is the variance or covariance, and `sdcor`
        the SD or correlation, to which `se`, `ci_low` and `ci_high` belong. `status` says why a
        number is missing.
        """
        return variance_table(self.fitted, alpha)

    @cached_property
    def _effects(self) -> Mapping[str, LevelEffects]:
        """The effects of every grouping factor, the persons' included."""
        with single_thread():
            return level_effects(self._fit, self.fitted.variances)

    @property
    def _other_effects(self) -> Mapping[str, LevelEffects]:
        """`_effects` if there is a factor beside the persons; else none are needed."""
        return self._effects if len(self.fitted.variances) > 1 else {}

    def ranef(self) -> RandomEffects:
        """Return the conditional modes, a frame for each grouping factor, and their variances."""
        return labelled(self.fitted, self._effects)

    @single_thread()
    def abilities(self, method: str = "eap", data: Any = None) -> pd.DataFrame:
        """Estimate each person's `ability` and its `se`, with the coefficients taken as known.

        An ability is the person's own effect plus the terms that are constant within persons
        (the latent regression) and the effect of, say, their school.

        Parameters
        ----------
        method
            "eap" (posterior mean), "map" (posterior mode) or "wle" (Warm's, without the prior).
        data
            The responses of new persons, as a long frame or a `Responses`.

        Returns
        -------
        DataFrame
            Indexed by person, with ``.attrs["reliability"]``. With several abilities a person,
            `ability` and `se` each have a column for every dimension.
        """
        model = self.fitted
        if data is None:
            return abilities(model, self._fit.data, method, self._other_effects, fitted=True)
        check_person_effect(self._fit.data)
        new = new_rows(model, data, with_response=True)
        return abilities(model, new.data, method, model.shared_effects, fitted=False)

    def difficulties(self) -> pd.DataFrame:
        """Return each item's `difficulty`, which is minus its easiness, and its `se`.

        They are on the scale of `abilities`, by group where the model lets them differ and by
        step for ordered scores. Random item effects are included.
        """
        return items.difficulties(self.fitted, self._fit.data, self._other_effects)

    def measurement(self) -> Measurement:
        """Return the model as item curves, for item fit, information curves and plots."""
        return items.measurement(self.fitted, self._fit.data, self._other_effects)

    def predict(
        self,
        data: Any = None,
        *,
        effects: str | Sequence[str] = "conditional",
        scale: Literal["response", "link", "categories"] = "response",
    ) -> Any:
        """Predict the fitted rows, or those of a new frame or `Responses`.

        Parameters
        ----------
        effects
            The random effects: "conditional", at their modes, as in lme4; "marginal", averaged
            over, which gives population rates; or "zero", lme4's ``re.form=NA``. Or a list of
            the grouping factors to take at their modes, such as ``["item"]``, with the others
            at zero. New rows need only the columns that the prediction uses.
        scale
            "response" is the probability, expected count or expected score; "link" the linear
            predictor, a column a step for ordered scores; "categories" each score's probability.

        Returns
        -------
        Series or DataFrame
            Labelled as the rows are, and missing where a predictor is or the model has no say.
        """
        check_choice("scale", scale, ("response", "link", "categories"))
        model, family = self.fitted, self.fitted.family
        if scale == "categories" and family.counts:
            raise OptionError("Counts have no categories. Use scale='response'.")
        factors = prediction.chosen_factors(model, effects)
        marginal = isinstance(effects, str) and effects == "marginal"
        kept: Ints | slice = slice(None)
        if data is None:
            design, index = self._fit.data.long().design, self._fit.data.index()
        else:
            new = prediction.rows_to_predict(model, data, factors, marginal)
            design, index, kept = new.data.design, new.index, new.kept
        known = model.shared_effects
        if not set(factors) <= set(known):
            known = self._effects
        values = prediction.predictions(
            model, design, {f: known[f] for f in factors}, scale, marginal
        )
        table = np.full((len(index), len(values)), np.nan)
        table[kept] = values.T
        if scale == "response" or (scale == "link" and not family.ordinal):
            return pd.Series(table[:, 0], index, name="prediction")
        first, name = (1, "step") if scale == "link" else (0, "score")
        return pd.DataFrame(table, index, pd.RangeIndex(first, first + len(values), name=name))

    def residuals(self, kind: Literal["deviance", "pearson", "response"] = "deviance") -> pd.Series:
        """Return residuals at the conditional modes; the default is lme4's."""
        check_choice("kind of residual", kind, ("deviance", "pearson", "response"))
        model, rows = self.fitted, self._fit.data.long()
        eta = prediction.fixed_predictor(model, rows.design)
        eta += prediction.random_shift(rows.design, self._effects)
        values = prediction.residuals(model.family, rows, eta, kind)
        return pd.Series(values, self._fit.data.index(), name="residual")

    def simulate(self, n: int = 1, *, seed: Seed = None) -> pd.DataFrame:
        """Draw `n` columns of responses for the fitted rows, with new random effects each time."""
        fit, rows, rng = self._fit, self._fit.data.observed.long(), generator(seed)
        eta = prediction.fixed_predictor(self.fitted, rows.design)
        draws = {
            f"sim_{k + 1}": prediction.draw(self.fitted, rows, eta, rng)
            for k in range(count_draws(n, len(rows.response)))
        }
        if scale := fit.data.scale:
            draws = {name: scale.given(draw, fit.data.scale_rows()) for name, draw in draws.items()}
        return pd.DataFrame(draws, index=fit.data.index())
