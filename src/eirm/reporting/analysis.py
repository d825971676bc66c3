"""Every analysis that goes into a report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from eirm.differential import DIFResult, dbf, dif
from eirm.differential.interface import Method
from eirm.differential.results.consequences import consequences
from eirm.differential.study import Study
from eirm.errors import EirmError, OptionError, collect_warnings
from eirm.reporting.checks import Checks, attempt, check_test
from eirm.reporting.common_scale import (
    CompletedScores,
    complete_scores,
    scale_consequences,
    took_different_items,
)
from eirm.reporting.comparison import PanelResult, compare
from eirm.reporting.privacy import GROUP, ProtectedSample
from eirm.reporting.wording import Vocabulary


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `report` that steer the analysis. `methods` are by label."""

    methods: Mapping[str, Method]
    own_rule: bool
    bundles: Mapping[str, list[str]] | None
    anchor: str | list[str]
    cut: float | None
    words: Vocabulary


@dataclass(frozen=True, eq=False)
class ReportAnalysis:
    """The results behind a report. An `EirmError` stands where one could not be had.

    Attributes
    ----------
    scale
        None if everybody took the same items, so that raw scores can be compared.
    scores
        The table of `DIFResult.consequences` when no item is dropped.
    dropping
        Such tables, by a description of the dropped items.
    pass_share
        The pass mark as a share of the points.
    warnings
        The messages that the analyses gave.
    """

    sample: ProtectedSample
    options: ReportOptions
    items: PanelResult
    bundles: PanelResult | EirmError | None
    checks: Checks
    scale: CompletedScores | EirmError | None
    scores: pd.DataFrame
    dropping: dict[str, pd.DataFrame | EirmError]
    pass_share: float | None
    warnings: list[str]

    @property
    def panels(self) -> list[PanelResult]:
        """The results for items and, if they were tested, for bundles."""
        return [self.items, self.bundles] if isinstance(self.bundles, PanelResult) else [self.items]


def analyse(
    sample: ProtectedSample, options: ReportOptions, progress: Callable[[str], object]
) -> ReportAnalysis:
    """Run DIF, DBF and the checks, and work out what dropping the flagged items would do."""

    def test(function: Callable[..., DIFResult]) -> PanelResult:
        prepared = partial(
            function,
            sample.responses,
            GROUP,
            reference=sample.groups[0],
            anchor=options.anchor,
            person_weights=sample.person_weights,
            cluster=sample.cluster,
            replicates=sample.replicates,
        )
        return compare(lambda method: prepared(method=method), options.methods, options.own_rule)

    with collect_warnings() as warnings:
        progress("Testing items")
        items = test(dif)
        study = items.result.study
        # This also refuses a bad cut, whether or not anything is flagged.
        scores = consequences(study, np.zeros(sample.responses.n_items, bool), options.cut)
        pass_share = _pass_share(study, options.cut)
        scale = None
        if took_different_items(study):
            scale = attempt(partial(complete_scores, study, items.flagged))
        if isinstance(scale, CompletedScores):
            scores = scale_consequences(study, scale, scale, pass_share)
        elif scale is not None:
            scores = scores * np.nan
        dropping = {
            description: attempt(partial(_without, items, names, scale, pass_share))
            for description, names in _items_to_drop(items).items()
        }
        bundles = None
        if options.bundles is not None:
            progress("Testing bundles")
            bundles = attempt(partial(test, partial(dbf, bundles=options.bundles)))
            if options.own_rule and isinstance(bundles, OptionError):
                raise bundles
        progress("Checking the test")
        checks = check_test(items.result, scale, options.words)
    distinct = list(dict.fromkeys(warnings))
    return ReportAnalysis(
        sample, options, items, bundles, checks, scale, scores, dropping, pass_share, distinct
    )


def _pass_share(study: Study, cut: float | None) -> float | None:
    """Return the cut as a share; one in points is accepted only if all could earn as many."""
    if cut is None or cut < 1:
        return cut
    responses = study.responses
    return cut / int(responses.max_scores[responses.stored_scores[0] >= 0].sum())


def _items_to_drop(items: PanelResult) -> dict[str, list[str]]:
    large = items.flagged.query("grade == 'C'")["item"].unique().tolist()
    choices = {}
    if 0 < len(large) < len(items.names):
        choices["the items with a large difference"] = large
    if items.names:
        choices["all flagged items"] = items.names
    return choices


def _without(
    items: PanelResult,
    names: list[str],
    scale: CompletedScores | EirmError | None,
    pass_share: float | None,
) -> pd.DataFrame:
    if isinstance(scale, EirmError):
        raise scale
    study = items.result.study
    dropped = study.responses.items.isin(names)
    if scale is not None:
        after = complete_scores(study, items.flagged, dropped)
        return scale_consequences(study, scale, after, pass_share)
    # A share of 1 would be read as one point.
    return consequences(study, dropped, pass_share and min(pass_share, 1 - 1e-12))
