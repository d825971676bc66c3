"""DIF or DBF by the report's methods, and the flags that follow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from scipy import special

from eirm.differential import DIFResult
from eirm.differential.interface import Method
from eirm.differential.methods.observed.mantel_haenszel import EFFECT_SIZE_CUTS
from eirm.differential.overall import overall_flags, with_second_opinions
from eirm.differential.results.sizes import with_cuts
from eirm.errors import EirmError

EFFECT_SIZE = "standard deviations"


@dataclass(frozen=True, eq=False)
class PanelResult:
    """The results of the methods that could be run, the deciding one first.

    Attributes
    ----------
    result
    refused
        Why each other method could not be run, by its title.
    own_rule
        Whether the user chose the methods, so that the deciding one's grades stand as they are.
    """

    result: DIFResult
    refused: dict[str, str]
    own_rule: bool

    @property
    def deciding(self) -> Method:
        """The method whose grades are the flags."""
        return self.result.runs[self.result.methods[0]].method

    @cached_property
    def statistics(self) -> pd.DataFrame:
        """The result's table in the numbers that are graded, with their ``unit`` and cuts.

        Mantel-Haenszel grades ordered items and bundles by an effect size, which therefore takes
        the place of its log odds ratio.
        """
        result = self.result
        units = {label: run.method.unit for label, run in result.runs.items()}
        table = with_cuts(result, result.table)
        table["unit"] = table["method"].map(units).astype(object)
        if "smd_effect_size" in table:
            rows = table["smd_effect_size"].notna() & table["b"].isna()
            effect = table["smd_effect_size"][rows]
            se = (table["smd_se"] * effect / table["smd"])[rows]
            margin = special.ndtri(1 - result.study.alpha / 2) * se
            graded = {"estimate": effect, "se": se, "ci_low": effect - margin}
            graded |= {"ci_high": effect + margin, "unit": EFFECT_SIZE}
            for name, values in (graded | dict(zip("bc", EFFECT_SIZE_CUTS, strict=True))).items():
                table.loc[rows, name] = values
        return table

    @cached_property
    def units(self) -> dict[str, str]:
        """Each method's unit, or its two units, by its label."""
        table = self.statistics.dropna(subset="estimate")
        return {
            label: " or ".join(table["unit"][table["method"] == label].unique()) or run.method.unit
            for label, run in self.result.runs.items()
        }

    @cached_property
    def flags(self) -> pd.DataFrame:
        """`overall_flags`, with each row's ``name`` and the numbers of the method that decided it.

        A row is ``unconfirmed`` if a method grades it B or C, and yet it is not flagged.
        """
        result = self.result
        flags = overall_flags(result, adjusted=not self.own_rule)
        keys = ["method", result.kind, "focal"]
        numbers = ["estimate", "ci_low", "ci_high", "b", "c", "expected_score"]
        numbers += ["unit", "kind", "unsigned_gap", "logit_shift", "beta_cross", "status"]
        statistics = self.statistics.reindex(columns=keys + numbers)
        flags = flags.astype({"method": object}).merge(statistics, how="left", on=keys)
        return flags.assign(
            name=flags[result.kind], unconfirmed=(flags["grade"] == "A") & (flags["n_flagged"] > 0)
        )

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """The rows of `flags` with a B or C, the largest differences first."""
        rows = self.flags[self.flags["grade"].isin(["B", "C"])]
        rows = rows.assign(size=rows["estimate"].abs() / rows["b"].fillna(1))
        return rows.sort_values(["grade", "size"], ascending=False, kind="stable")

    @property
    def names(self) -> list[str]:
        """What is flagged for any group, in the order of `flagged`."""
        return self.flagged["name"].unique().tolist()


def compare(
    test: Callable[[Method], DIFResult], methods: Mapping[str, Method], own_rule: bool
) -> PanelResult:
    """Run `test` by the first method, and the other methods on its anchor.

    A method's limit does not cost the committee the other methods. But a rule that the user chose
    is never replaced by another.
    """
    result: DIFResult | None = None
    errors: dict[str, EirmError] = {}
    for label, method in methods.items():
        try:
            if result is None:
                result = test(method)
            else:
                result = with_second_opinions(result, {label: method})
        except EirmError as error:
            if own_rule and result is None:
                raise
            errors[method.title] = error
    if result is None:
        raise next(iter(errors.values()))
    return PanelResult(result, {title: str(error) for title, error in errors.items()}, own_rule)
