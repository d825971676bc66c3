"""The result of `fit_irt`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from eirm.display import Section, Summary
from eirm.errors import OptionError
from eirm.inference.comparison import FitStatistics, fingerprint
from eirm.inference.constraints import Hypothesis
from eirm.inference.estimates import Estimates
from eirm.inference.fitted import ModelSummaries
from eirm.inference.hypothesis import HypothesisTest
from eirm.inference.measurement import Measurement
from eirm.inference.scoring import ability_table
from eirm.irt import tables
from eirm.irt.curves import Curves
from eirm.irt.layout import SD, SLOPE
from eirm.irt.marginal import grid
from eirm.irt.options import PARAMETERS, Specification
from eirm.irt.problem import STEEPEST, Problem
from eirm.irt.sample import Sample
from eirm.irt.uncertainty import Parameters
from eirm.responses import Responses
from eirm.simulation.checks import Seed
from eirm.simulation.fitted import simulate_fitted


@dataclass(frozen=True, eq=False, repr=False)
class IRTResult(ModelSummaries):
    """A fitted 1PL, 2PL or 3PL model.

    A right answer has probability c + (1 - c) expit(D a (ability - b)), where D is `scaling`.
    The same curve has ``slope = D a`` and ``intercept = -D a b``.

    Attributes
    ----------
    llf
        The marginal log-likelihood at the estimates, without the priors.
    """

    llf: float
    converged: bool
    _sample: Sample
    _spec: Specification
    _problem: Problem
    _found: Parameters

    @property
    def model(self) -> str:
        """The model's name, as `fit_irt` takes it."""
        return self._spec.model

    @property
    def scaling(self) -> float:
        """The constant D."""
        return self._spec.priors.scaling

    @property
    def items(self) -> pd.DataFrame:
        """`a`, `b`, `c`, `slope` and `intercept`, each with its `_se`, and a `status`.

        The index is the item or, if any parameter differs by group, the group and the item. A
        fixed value has no error.
        """
        if self._spec.split.any():
            return self._items.copy()
        return self._items.iloc[: self._sample.responses.n_items].droplevel(0).copy()

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's `n_persons`, and the `mean` and `sd` of its abilities with their errors."""
        return tables.group_table(self._sample, self._found)

    @property
    def params(self) -> pd.Series:
        """The free parameters, named as in "slope[item1]", "intercept[item1, F]" and "mean[F]"."""
        return pd.Series(np.where(self._found.undetermined, np.nan, self._found.point), self._names)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self._names)

    @property
    def nobs(self) -> int:
        """The number of responses."""
        return self.likelihood.nobs

    @property
    def n_persons(self) -> int:
        """The number of persons with a response."""
        return self.likelihood.n_persons or 0

    @cached_property
    def likelihood(self) -> FitStatistics:
        """What `anova` compares."""
        sample, spec, layout = self._sample, self._spec, self._found.layout
        scores = sample.responses.scores
        seen = scores >= 0
        totals = (scores == 1).sum(axis=1)[seen.any(axis=1)]
        # A unit set by convention takes the place of a variance that the slopes absorb.
        unit = layout.index[0, -1] < 0 and (layout.kind == SLOPE).any()
        infinite = self._items["status"].isin(["all right", "all wrong"]).to_numpy()
        infinite = infinite.reshape(len(sample.groups), -1)
        lost = np.where(spec.split[1], infinite.sum(axis=0), infinite.any(axis=0)).sum()
        return FitStatistics(
            label=self._label(),
            llf=self.llf,
            n_params=int(layout.size - len(self._problem.centring) + lost),
            n_variances=int((layout.kind == SD).sum() + unit),
            n_covariances=0,
            n_dimensions=1,
            nobs=int(seen.sum()),
            n_persons=len(totals),
            fingerprint=fingerprint(scores[seen], totals),
            approximation=None,
            weighted=sample.weights is not None,
            n_clusters=None if sample.clusters is None else int(sample.clusters.max()) + 1,
            priors=str(spec.priors),
            log_prior=spec.priors.terms(layout, self._found.point)[0],
        )

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of `params`; missing for those at a bound or not identified."""
        unknown = self._found.at_bound | self._found.undetermined
        covariance = np.where(unknown | unknown[:, None], np.nan, self._found.covariance)
        return pd.DataFrame(covariance, self._names, self._names)

    def wald_test(self, hypothesis: Hypothesis) -> HypothesisTest:
        """Test linear constraints on `params`, such as ``"slope[item1, F] = slope[item1, M]"``."""
        found, none = self._found, np.zeros(self._found.layout.size, bool)
        unknown = np.eye(len(none))[:, found.at_bound | found.undetermined]
        no_way_up = np.zeros((1, unknown.shape[1]))
        estimates = Estimates(
            self._names, found.point, found.covariance, none, unknown[:, :0], unknown, no_way_up
        )
        return estimates.wald_test(estimates.constraints(hypothesis))

    def differences(self) -> pd.DataFrame:
        """Return reference minus focal a, b and c, with errors, for the items that are free.

        A positive `delta_b` means that the item is easier for the focal group.
        """
        if not self._spec.split.any():
            raise OptionError("No item differs by group. Fit with group= and anchor= or free=.")
        return tables.difference_table(self._sample, self._spec, self._found, self._items)

    def abilities(self, method: str = "eap", data: Responses | None = None) -> pd.DataFrame:
        """Estimate each person's `ability` and its `se`, with the item parameters taken as known.

        Parameters
        ----------
        method
            "eap", "map" or "wle". The first two use the person's group as the prior.
        data
            New persons, who answered any of the fitted items and have the group property.

        Returns
        -------
        DataFrame
            Indexed by person, with the reliability in ``.attrs["reliability"]``.
        """
        sample = self._sample
        responses = sample.responses if data is None else data
        scores, group = (responses.scores, sample.group) if data is None else sample.aligned(data)
        priors = self._found.layout.slots(self._found.point)[:, -2:]
        nodes = grid(self._problem.step / 2, self._problem.reach + 2)
        scored = self._curves.score(scores, group, priors, nodes, method)
        return ability_table(
            scored, responses.persons, weights=sample.weights if data is None else None
        )

    def measurement(self) -> Measurement:
        """Return the model as item curves, for item fit, information curves and plots."""
        sample, layout = self._sample, self._found.layout
        mean, sd = layout.slots(self._found.point)[sample.group, -2:].T
        return Measurement(
            persons=sample.responses.persons,
            items=sample.responses.items,
            scores=sample.responses.scores,
            max_scores=np.ones(layout.n_items, int),
            groups=sample.groups,
            group=sample.group,
            prior_mean=mean,
            prior_sd=sd,
            weights=sample.weights,
            difficulties=self._items["b"].to_numpy().reshape(-1, layout.n_items),
            n_item_params=(layout.by_item(layout.index) >= 0).sum(axis=1).max(axis=0),
            probabilities=self._curves,
            properties=sample.responses.person_properties,
        )

    def simulate(self, seed: Seed = None) -> Responses:
        """Draw new abilities for the same persons, and new scores wherever they had one."""
        return simulate_fitted(self, seed)

    def summary(self) -> Summary:
        """Return the fit, the groups and the items in the a, b, c form."""
        sample, record = self._sample, self.likelihood
        errors = "sandwich" if sample.robust else "observed information"
        nodes = len(grid(self._problem.step, self._problem.reach))
        lines = [
            f"{self.n_persons:,} persons, {sample.responses.n_items:,} items, "
            f"{self.nobs:,} responses",
            *(f"Left out: {n:,} persons with {why}" for why, n in sample.left_out.items()),
            f"Log-likelihood {self.llf:.3f}, {record.n_params} parameters, AIC {self.aic:.1f}, "
            f"BIC {self.bic:.1f} (by persons {self.bic_persons:.1f})",
            f"Priors: {record.priors or 'none'}. Errors: {errors}. Grid: {nodes} nodes.",
        ]
        lines += [] if self.converged else ["The fit did not converge."]
        lines += filter(None, [tables.without_spread(sample, self._found)])
        names = [name + end for name in PARAMETERS[self.model] for end in ("", "_se")]
        curve = f"P = c + (1 - c) / (1 + exp(-D a (ability - b))) with D = {self.scaling:g}"
        curve += {"1pl": ", a = 1 and c = 0", "2pl": " and c = 0", "3pl": ""}[self.model]
        centred = ("Each group's b have the same mean.",) * bool(len(self._problem.centring))
        sections = (
            Section(lines=tuple(lines)),
            Section("Abilities", table=self.groups, notes=centred),
            Section("Items", (curve,), self.items[[*names, "status"]]),
        )
        return Summary(f"{record.label}, by marginal likelihood", sections)

    @cached_property
    def _items(self) -> pd.DataFrame:
        return tables.item_table(self._sample, self._spec, self._problem, self._found)

    @cached_property
    def _names(self) -> pd.Index:
        return tables.parameter_names(self._sample, self._spec, self._found)

    @cached_property
    def _curves(self) -> Curves:
        columns = self._items[["slope", "intercept", "b", "c"]].to_numpy().T
        slope, intercept, b, guessing = columns.reshape(4, len(self._sample.groups), -1)
        # A step keeps the steepest curve that the fit allowed.
        step, slope = np.isinf(slope), np.nan_to_num(slope, posinf=STEEPEST, neginf=-STEEPEST)
        intercept = np.where(step, -slope * np.where(step, b, 0), intercept)
        return Curves(slope, intercept, np.nan_to_num(guessing))

    def _label(self) -> str:
        label, split = f"{self.model.upper()} model", self._spec.split
        if len(self._sample.groups) > 1:
            label += f" in {len(self._sample.groups)} groups"
        if split.any():
            names = ", ".join(name for name, row in zip("abc", split, strict=True) if row.any())
            label += f" with {names} free in {split.any(axis=0).sum()} of {split.shape[1]} items"
        return label
