"""An analysis as one HTML page."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import jinja2
import numpy as np
import pandas as pd

from eirm.differential.overall import SIZES, in_sentence
from eirm.errors import EirmError
from eirm.reporting import figures
from eirm.reporting.amounts import Flag
from eirm.reporting.analysis import ReportAnalysis
from eirm.reporting.checks import LOOK
from eirm.reporting.comparison import PanelResult
from eirm.reporting.verdict import Verdict, mirrored_bundles
from eirm.reporting.wording import as_text, counted, for_readers, joined, number
from eirm.responses import Responses

Record: TypeAlias = dict[str, object]


@dataclass(frozen=True, eq=False)
class Listing:
    """Every item or every bundle.

    `rows` are by name and focal group. Each holds its flag, and under ``"methods"`` what each
    method said.
    """

    panel: PanelResult
    rows: dict[tuple[Hashable, Hashable], Record]
    plot: figures.ForestPlot | None


@dataclass(frozen=True, eq=False)
class ReviewPage:
    """The page of one flagged item or bundle, which is the `position`-th of its `kind`.

    An item has `properties`, `takers` by group and a `plot`. A bundle has `members`.
    """

    kind: str
    position: int
    name: Hashable
    flags: list[Flag]
    properties: dict[str, str]
    takers: dict[str, int | str]
    plot: figures.LinePlot | None
    members: list[str]

    @property
    def id(self) -> str:
        """The target of links to this page."""
        return f"{self.kind}-{self.position}"


def render(
    analysis: ReportAnalysis,
    responses: Responses,
    title: str,
    verdict: Verdict,
    tables: dict[str, pd.DataFrame],
) -> str:
    """Fill in the template. Of the `responses` as given, it shows nothing about persons."""
    eigenvalues, bundles = analysis.checks.eigenvalues, analysis.bundles
    pages = _review_pages(analysis, responses, verdict.flags)
    listings = {panel.result.kind: _listing(panel, tables) for panel in analysis.panels}
    return _template().render(
        title=title,
        verdict=verdict,
        analysis=analysis,
        sample=analysis.sample,
        words=analysis.options.words,
        tables={name: _records(tables[name]) for name in tables if "statistics" not in name},
        not_read=_records(responses.account.left_out.query("unit != 'persons'")),
        thinned=responses.items[analysis.sample.thinned].tolist(),
        scree=None if eigenvalues is None else figures.eigenvalues(eigenvalues),
        listings=listings,
        mirrored=mirrored_bundles(bundles) if isinstance(bundles, PanelResult) else [],
        pages=pages,
        links={(page.kind, page.name): page.id for page in pages},
        methods={run.method.name for run in analysis.items.result.runs.values()},
        refused_drops={
            description: outcome
            for description, outcome in analysis.dropping.items()
            if isinstance(outcome, EirmError)
        },
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"SIZES": SIZES, "LOOK": LOOK}
    environment.filters |= {
        "joined": joined,
        "in_sentence": in_sentence,
        "counted": counted,
        "number": number,
        "for_readers": for_readers,
        "signed": _signed,
        "percent": _percent,
        "pvalue": _pvalue,
    }
    return environment.get_template("report.html")


def _listing(panel: PanelResult, tables: dict[str, pd.DataFrame]) -> Listing:
    result, kind = panel.result, panel.result.kind
    opinions: dict[tuple[Hashable, Hashable], list[Record]] = {}
    for row in _records(panel.statistics):
        row["units"] = panel.units[str(row["method"])]
        row["method"] = result.runs[str(row["method"])].method
        opinions.setdefault((row[kind], row["focal"]), []).append(row)
    flags = _records(panel.flags.assign(reason=tables[f"{kind}s"]["reason"]))
    rows = {
        key: flag | {"methods": methods}
        for flag, (key, methods) in zip(flags, opinions.items(), strict=True)
    }
    return Listing(panel, rows, figures.overview(panel))


def _review_pages(
    analysis: ReportAnalysis, responses: Responses, flags: list[Flag]
) -> list[ReviewPage]:
    sample, pages = analysis.sample, []
    answered = pd.DataFrame(analysis.items.result.study.answered, sample.groups, responses.items)
    item_properties = responses.item_properties.astype(object)
    for panel in analysis.panels:
        kind, studied = panel.result.kind, panel.result.studied
        for position, name in enumerate(panel.names, start=1):
            own = [flag for flag in flags if (flag.kind, flag.name) == (kind, name)]
            if kind == "bundle":
                members = responses.items[studied.members[studied.names.get_loc(name)]].tolist()
                pages.append(ReviewPage(kind, position, name, own, {}, {}, None, members))
                continue
            focal = [flag.focal for flag in own]
            properties = item_properties.loc[name].dropna().map(_property).to_dict()
            takers = answered.loc[[sample.groups[0], *focal], name].map(sample.count).to_dict()
            plot = figures.item_curves(analysis, name, focal)
            pages.append(ReviewPage(kind, position, name, own, properties, takers, plot, []))
    return pages


def _records(table: pd.DataFrame) -> list[Record]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _property(value: object) -> str:
    return as_text(round(value, 4) if isinstance(value, float) else value)


def _signed(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    if value is None or np.isnan(value):
        return ""
    text = f"{round(value, 2) + 0.0:+.2f}".replace("+0.00", "0.00")
    return text.replace("-", "\u2212").replace("inf", "\u221e")


def _percent(value: float | str | None) -> str:
    if value is None:
        return "unknown"
    return value if isinstance(value, str) else f"{value:.0%}"


def _pvalue(value: float | None) -> str:
    if value is None:
        return ""
    return "< 0.001" if value < 0.001 else f"{value:.3f}"
