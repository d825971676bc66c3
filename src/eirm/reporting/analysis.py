"""Every analysis that goes into a report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from eirm.differential import DIFResult, dbf, dif
from eirm.differential.methods.registry import read_methods
from eirm.differential.overall import overall_flags, overall_methods
from eirm.differential.results.consequences import consequences
from eirm.errors import EirmError, collect_warnings
from eirm.reporting.checks import Checks, attempt, check_test
from eirm.reporting.privacy import Sample


@dataclass(frozen=True, eq=False)
class Comparison:
    """DIF or DBF by the methods that could be run, and why the `refused` ones could not."""

    result: DIFResult
    refused: dict[str, str]

    @cached_property
    def flags(self) -> pd.DataFrame:
        """The overall grade of each item or bundle, for each focal group."""
        return overall_flags(self.result)

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """The rows of `flags` with a B or C, the large differences first."""
        rows = self.flags[self.flags["grade"].isin(["B", "C"])]
        return rows.sort_values("grade", ascending=False, kind="stable")

    @property
    def names(self) -> list[str]:
        """What is flagged for any group, in the order of `flagged`."""
        return self.flagged[self.result.kind].unique().tolist()


@dataclass(frozen=True, eq=False)
class Analysis:
    """The results behind a report. An `EirmError` stands where one could not be had.

    `means` is each group's share of the points. `dropping` maps a description of the dropped items
    to `DIFResult.consequences`.
    """

    sample: Sample
    items: Comparison
    bundles: Comparison | EirmError | None
    checks: Checks
    means: pd.Series
    dropping: dict[str, pd.DataFrame | EirmError]
    cut: float | None
    cautions: list[str]


def analyse(
    sample: Sample,
    bundles: Mapping[str, list[str]] | None,
    anchor: Any,
    cut: float | None,
    progress: Callable[[str], object],
) -> Analysis:
    """Run DIF, DBF and the checks, and work out what dropping the flagged items would do."""
    responses, options = sample.responses, sample.arguments | {"anchor": anchor}
    with collect_warnings() as cautions:
        progress("Testing items")
        items = _compare(partial(dif, responses), options)
        # With no item dropped; this also refuses a bad cut, whether or not anything is flagged.
        means = consequences(items.result.study, np.zeros(responses.n_items, bool), cut)["mean"]
        dropping = _dropping(items, cut)
        by_bundle = None
        if bundles is not None:
            progress("Testing bundles")
            options["bundles"] = bundles
            by_bundle = attempt(lambda: _compare(partial(dbf, responses), options))
        progress("Checking the test")
        checks = check_test(sample, items.result)
    return Analysis(
        sample, items, by_bundle, checks, means, dropping, cut, list(dict.fromkeys(cautions))
    )


def _compare(test: Callable[..., DIFResult], options: dict[str, Any]) -> Comparison:
    design = {name: options.get(name) for name in ("person_weights", "cluster")}
    chosen = overall_methods(bundles="bundles" in options, **design)
    usual = read_methods(overall_methods(bundles="bundles" in options))
    given = " or ".join(
        words for name, words in zip(design, ("sampling weights", "clusters"), strict=True)
        if design[name]
    )  # fmt: skip
    refused = {m.title: f"It cannot take {given}." for n, m in usual.items() if n not in chosen}
    result = attempt(lambda: test(method=chosen, **options))
    if isinstance(result, EirmError):
        # One method's limit should not cost the committee the other methods.
        methods = read_methods(chosen)
        alone = {name: attempt(partial(test, method=name, **options)) for name in methods}
        failed = {name: why for name, why in alone.items() if isinstance(why, EirmError)}
        if len(failed) == len(methods):
            raise result
        refused |= {methods[name].title: str(why) for name, why in failed.items()}
        result = test(method=[m for name, m in methods.items() if name not in failed], **options)
    return Comparison(result, refused)


def _dropping(items: Comparison, cut: float | None) -> dict[str, pd.DataFrame | EirmError]:
    large = items.flagged.query("grade == 'C'")["item"].unique().tolist()
    choices = {"the items with a large difference": large} if large != items.names else {}
    choices["all flagged items"] = items.names
    return {
        words: attempt(partial(items.result.consequences, cut, names))
        for words, names in choices.items()
        if names
    }
