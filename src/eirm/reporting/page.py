"""An analysis as one HTML page."""

from collections.abc import Callable
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from eirm.differential.bundles import mirrored_pairs
from eirm.differential.overall import RULE
from eirm.reporting import figures
from eirm.reporting.analysis import Analysis, Comparison
from eirm.reporting.checks import LOOK
from eirm.reporting.verdict import NOT_PROOF, Verdict, direction
from eirm.reporting.wording import SIZES, counted, joined, number
from eirm.responses import Responses


def render(
    analysis: Analysis,
    responses: Responses,
    title: str,
    verdict: Verdict,
    tables: dict[str, pd.DataFrame],
    progress: Callable[[str], object],
) -> str:
    """Fill in the template. Of the `responses` as given, it shows nothing about persons."""
    progress("Drawing")
    eigenvalues, bundles = analysis.checks.eigenvalues, analysis.bundles
    left_out = responses.account.left_out.query("unit != 'persons'")
    return _template().render(
        title=title,
        verdict=verdict,
        analysis=analysis,
        sample=analysis.sample,
        tables={name: table.to_dict("records") for name, table in tables.items()},
        not_read=left_out.to_dict("records"),
        thinned=responses.items[analysis.sample.thinned].tolist(),
        scree=None if eigenvalues is None else figures.eigenvalues(eigenvalues),
        by_item=_comparison(analysis.items, tables["items"]),
        by_bundle=_comparison(bundles, tables["bundles"])
        if isinstance(bundles, Comparison)
        else None,
        pages=_item_pages(analysis, responses, progress),
        refused_drops={k: v for k, v in analysis.dropping.items() if isinstance(v, Exception)},
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"RULE": RULE, "NOT_PROOF": NOT_PROOF, "SIZES": SIZES, "LOOK": LOOK}
    environment.filters |= {"joined": joined, "counted": counted, "number": number}
    environment.filters |= {"signed": _signed, "percent": _percent, "pvalue": _pvalue}
    return environment.get_template("report.html")


def _comparison(comparison: Comparison, flags: pd.DataFrame) -> dict[str, Any]:
    """Give each row of `flags` what every method said of it."""
    result = comparison.result
    drawn = next((m for m, run in result.runs.items() if run.method.name == "sibtest"), None)
    drawn = drawn or result.methods[0]
    rows = [row | {"name": row[result.kind]} for row in _records(flags)]
    for row, opinions in zip(rows, _opinions(comparison).values(), strict=True):
        row["methods"] = opinions
    names = result.studied.names
    anchor = result.runs[drawn].anchor
    return {
        "kind": result.kind,
        "rows": rows,
        "methods": [run.method for run in result.runs.values()],
        "refused": comparison.refused,
        "focal": result.focal,
        "drawn": result.runs[drawn].method.title,
        "picture": figures.overview(comparison, drawn),
        "mirrored": [names[list(pair)].tolist() for pair in mirrored_pairs(result.studied, anchor)],
    }


def _opinions(comparison: Comparison) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """Return each method's row by item or bundle and focal group, in the order of the flags."""
    result = comparison.result
    opinions: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for row in _records(result.table):
        row["method"] = result.runs[row["method"]].method
        opinions.setdefault((row[result.kind], row["focal"]), []).append(row)
    return opinions


def _item_pages(
    analysis: Analysis, responses: Responses, progress: Callable[[str], object]
) -> list[dict[str, Any]]:
    items, sample = analysis.items, analysis.sample
    opinions, names = _opinions(items), items.names
    pages: list[dict[str, Any]] = []
    answered = pd.DataFrame(items.result.study.answered, sample.groups, responses.items)
    properties = responses.item_properties
    for item in names:
        progress(f"Drawing flagged item {len(pages) + 1} of {len(names)}")
        flags = list(items.flagged[items.flagged["item"] == item].itertuples())
        page = {
            "name": item,
            "grade": flags[0].grade,
            "flags": [(flag, direction(items, flag), opinions[item, flag.focal]) for flag in flags],
            "properties": properties.loc[item].dropna().to_dict(),
            "answered": {group: sample.count(n) for group, n in answered[item].items() if n},
            "picture": figures.item_curves(items.result, item, sample.min_cell),
        }
        pages.append(page)
    return pages


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _signed(value: float | str | None) -> str:
    if value is None or isinstance(value, str) or np.isnan(value):
        return value if isinstance(value, str) else ""
    text = f"{round(value, 2) + 0.0:+.2f}".replace("+0.00", "0.00")
    return text.replace("-", "\u2212").replace("inf", "\u221e")


def _percent(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.0%}"


def _pvalue(value: float | None) -> str:
    return "" if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"
