"""What someone would need to make the same report again."""

import hashlib
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

from eirm.differential.interface import Method
from eirm.differential.methods.explanatory.findings.fitted import ExplanatoryModel
from eirm.differential.methods.explanatory.slopes.choice import model_title
from eirm.errors import DataError
from eirm.numerics.cells import row_chunks
from eirm.reporting.analysis import ReportAnalysis
from eirm.reporting.wording import counted, joined
from eirm.responses import Responses
from eirm.version import __version__
from eirm.writing import Destination


def file_hashes(inputs: Mapping[str, Destination]) -> dict[str, str]:
    """Return each file's SHA-256 by role. Paths stay out, since they can hold a name or an id."""
    hashes = {}
    for role, path in inputs.items():
        try:
            with Path(path).expanduser().open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        except OSError as error:
            raise DataError(f"Cannot read {path}, named in inputs=. {error.strerror}.") from error
        hashes[f"SHA-256 of the {role} file"] = digest.hexdigest()
    return hashes


def settings_table(
    analysis: ReportAnalysis,
    responses: Responses,
    named: Mapping[str, str | None],
    hashes: Mapping[str, str],
) -> pd.DataFrame:
    """List the settings, versions and hashes.

    `responses` are as they were given, and `named` holds the settings that name their properties.
    """
    sample, result, options = analysis.sample, analysis.items.result, analysis.options
    treatment = {"wrong": "scored 0", "missing": "not scored"}
    policy = (
        f"{state.replace('_', ' ')}: {treatment.get(how, how.replace('_', ' '))}"
        for state, how in responses.policy.items()
    )
    rule = "its own grades" if options.own_rule else "at a false discovery rate of 5%"
    rows = {
        "Groups from": joined(sample.group_by),
        "Reference group": sample.groups[0],
        "Methods": "; ".join(_method(run.method) for run in result.runs.values()),
        "Flags from": f"{analysis.items.deciding.title}, {rule}",
        **_model(analysis),
        **_anchors(analysis),
        "Level of the tests": f"{result.study.alpha:g}",
        **named,
        "Pass mark": None if options.cut is None else f"{options.cut:g}",
        "Worded for": f"a {options.words.instrument}",
        "Scoring": "from a key" if responses.options else "as scored in the data",
        "Responses with no answer": "; ".join(policy),
        "Smallest cell shown": counted(sample.min_cell, options.words.person),
        "Made on": date.today().isoformat(),
        "Versions": f"eirm {__version__}, NumPy {np.__version__}, SciPy {scipy.__version__}, "
        f"pandas {pd.__version__}",
        **hashes,
        "SHA-256 of the data analysed": _data_hash(analysis),
    }
    values = ["none" if value is None else value for value in rows.values()]
    return pd.DataFrame({"setting": list(rows), "value": values})


def _method(method: Method) -> str:
    """Name a method, with the options that were changed from their defaults."""
    defaults = vars(type(method)())
    changed = [
        f"{option.replace('_', ' ')}: {value}"
        for option, value in vars(method).items()
        if repr(value) != repr(defaults.get(option))
    ]
    return f"{method.title} ({', '.join(changed)})" if changed else method.title


def _model(analysis: ReportAnalysis) -> dict[str, str]:
    """Name the explanatory model that the data called for, if it decides."""
    result = analysis.items.result
    model = result.runs[result.methods[0]].findings.model
    if not isinstance(model, ExplanatoryModel):
        return {}
    meaning = "the items differ in difficulty"
    if model.cells.has_slopes:
        meaning += f" and in how steeply they rise with {analysis.options.words.trait}"
    if model.cells.curves[0].guessing.any():
        meaning += ", and right answers can be guessed"
    return {"Item response model": f"{model_title(model.cells)}: {meaning}"}


def _anchors(analysis: ReportAnalysis) -> dict[str, str]:
    """Describe each focal group's anchor, which all the methods share."""
    result, rows = analysis.items.result, {}
    items, run = result.study.responses.items, result.runs[result.methods[0]]
    for focal, anchor, met in zip(result.focal, run.anchor, result.study.administered, strict=True):
        outside = items[met & ~anchor]
        if outside.empty:
            names = "all items"
        elif len(outside) > anchor.sum() > 0:
            names = joined(items[anchor], most=None)
        else:
            names = f"all items but {joined(outside, most=None)}"
        setting = f"Anchor for {focal}" if len(result.focal) > 1 else "Anchor"
        rows[setting] = f"{'searched for' if run.stages else 'given'}: {names}"
    return rows


def _data_hash(analysis: ReportAnalysis) -> str:
    """Hash the labels, scores, groups and sampling design, in the same bytes on any machine."""
    study = analysis.items.result.study
    digest = hashlib.sha256(ascii([list(study.responses.items), analysis.sample.groups]).encode())
    scores = study.responses.stored_scores
    for persons in row_chunks(scores, 1_000_000):
        digest.update(np.ascontiguousarray(scores[persons]).data)
    replicates = study.design.replicates
    replicated = () if replicates is None else (replicates.unit, replicates.multipliers)
    for values in (study.group, study.weights, study.clusters, *replicated):
        digest.update(b"" if values is None else np.asarray(values, "<f8").tobytes())
    return digest.hexdigest()
