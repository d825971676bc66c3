"""What someone would need to make the same report again."""

import hashlib
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from eirm import __version__
from eirm.errors import DataError
from eirm.reporting.analysis import Analysis
from eirm.reporting.files import Destination
from eirm.reporting.wording import counted, joined
from eirm.responses import Responses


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
    analysis: Analysis, responses: Responses, options: Mapping[str, Any], hashes: Mapping[str, str]
) -> pd.DataFrame:
    """List the settings, versions and hashes; `responses` and `options` are as they were given."""
    sample, result = analysis.sample, analysis.items.result
    treatment = {"wrong": "scored 0", "missing": "not scored"}
    policy = (
        f"{state.replace('_', ' ')}: {treatment[how]}" for state, how in responses.policy.items()
    )
    bundles = options["bundles"]
    rows = {
        "Groups from": joined(sample.group_by),
        "Reference group": sample.groups[0],
        "Methods": "; ".join(f"{run.method.title}, {run.method!r}" for run in result.runs.values()),
        **_anchors(analysis),
        "Level of the tests": f"{result.study.alpha:g}",
        "Bundles": bundles if bundles is None or isinstance(bundles, str) else joined(bundles, 99),
        "Sampling weights": options["person_weights"],
        "Clusters": options["cluster"],
        "Pass mark": None if analysis.cut is None else f"{analysis.cut:g}",
        "Scoring": "from a key" if responses.options else "as scored in the data",
        "Responses with no answer": "; ".join(policy),
        "Smallest cell shown": counted(sample.min_cell, "candidate"),
        "Made on": date.today().isoformat(),
        "Versions": f"eirm {__version__}, NumPy {np.__version__}, SciPy {scipy.__version__}, "
        f"pandas {pd.__version__}",
        **hashes,
        "SHA-256 of the data analysed": _data_hash(analysis),
    }
    values = ["none" if value is None else value for value in rows.values()]
    return pd.DataFrame({"setting": list(rows), "value": values})


def _anchors(analysis: Analysis) -> dict[str, str]:
    result, rows = analysis.items.result, {}
    items = result.study.responses.items
    for run in result.runs.values():
        for focal, anchor, met in zip(
            result.focal, run.anchor, result.study.administered, strict=True
        ):
            outside = items[met & ~anchor]
            if len(outside) > anchor.sum() > 0:
                words = joined(items[anchor], len(items))
            else:
                words = "all items" + (
                    f" but {joined(outside, len(items))}" if len(outside) else ""
                )
            whose = f", {focal}" if len(result.focal) > 1 else ""
            how = "searched for" if run.stages else "given"
            rows[f"Anchor ({run.method.title}{whose})"] = f"{how}: {words}"
    return rows


def _data_hash(analysis: Analysis) -> str:
    """Hash the labels, scores, groups, weights and clusters, in the same bytes on any machine."""
    study = analysis.items.result.study
    digest = hashlib.sha256(ascii([list(study.responses.items), analysis.sample.groups]).encode())
    digest.update(np.ascontiguousarray(study.responses.scores).data)
    for values in (study.group, study.weights, study.clusters):
        digest.update(b"" if values is None else np.asarray(values, "<f8").tobytes())
    return digest.hexdigest()
