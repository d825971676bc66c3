"""What a saved model found: coefficients, random effects, and the covariance of the estimates."""

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.formula import to_json_value
from eirm.formula.storage.json_values import Json
from eirm.inference.estimates import Estimates
from eirm.model.covariance import MOST_VARIANCES, Covariance
from eirm.model.extended.state import HeldValues
from eirm.model.parameters import ParameterMap
from eirm.model.presets import ParameterLayout
from eirm.model.spec import ModelSpec
from eirm.numerics.structured import CovarianceMatrix, FactoredCovariance
from eirm.numerics.structured.covariance import leading
from eirm.results.fitted import FittedModel, LevelEffects, VarianceComponent
from eirm.results.storage.entries import Entry, write_columns, write_marks, write_numbers


def write_coefficients(model: FittedModel) -> Json:
    """Write a row for each coefficient."""
    estimates, roles = model.estimates, model.roles.columns
    term = {int(k): name for name, positions in model.terms.items() for k in positions}
    status = np.where(estimates.aliased, "aliased", "ok")
    if estimates.at_bound is not None:
        status = np.where(estimates.at_bound, "at bound", status)
    return [
        {
            "label": label,
            "term": term[k],
            "role": roles[k] if k < len(roles) else None,
            "value": float(estimates.values[k]),
            "status": str(status[k]),
        }
        for k, label in enumerate(estimates.labels)
    ]


def read_terms(coefficients: Entry) -> dict[str, Ints]:
    """Return the positions of each term's coefficients."""
    terms: dict[str, list[int]] = {}
    for k, row in enumerate(coefficients.rows()):
        terms.setdefault(row["term"].text(), []).append(k)
    return {name: np.array(positions) for name, positions in terms.items()}


def write_identification(model: FittedModel) -> Json:
    """Write what sets the scale, and what the data left undetermined."""
    estimates = model.estimates
    return {
        "origin": model.held.origin,
        "unit": model.held.unit,
        "aliased_directions": write_columns(estimates.null),
        "infinite_directions": write_columns(estimates.directions),
        "infinite_cone": write_numbers(estimates.cone),
        "most_constraints": estimates.most_constraints,
    }


def read_estimates(
    coefficients: Entry, identification: Entry, covariance: CovarianceMatrix
) -> Estimates:
    """Undo `write_coefficients` and `write_identification`."""
    rows = coefficients.rows()
    size = len(rows)
    status = np.array([row["status"].choice(("ok", "aliased", "at bound")) for row in rows], str)
    null = identification["aliased_directions"].columns(size)
    identification["aliased_directions"].require(
        null.shape[1] == (status == "aliased").sum(), "needs an entry for each aliased coefficient"
    )
    directions = identification["infinite_directions"].columns(size)
    return Estimates(
        labels=pd.Index([row["label"].text() for row in rows], dtype=object),
        values=np.array([row["value"].number() for row in rows], dtype=float),
        covariance=leading(covariance, size),
        aliased=status == "aliased",
        null=null,
        directions=directions,
        cone=identification["infinite_cone"].numbers(None, directions.shape[1]),
        most_constraints=identification["most_constraints"].optional_count(),
        at_bound=status == "at bound" if (status == "at bound").any() else None,
    )


def write_covariance(covariance: CovarianceMatrix) -> Json:
    """Write the lower triangle, row by row; or a bank's few entries and its loadings."""
    if isinstance(covariance, FactoredCovariance):
        entries, loadings = covariance.abridged()
        lower = sparse.tril(entries).tocoo()
        return {
            "entries": {
                "row": lower.row.tolist(),
                "column": lower.col.tolist(),
                "value": write_numbers(lower.data),
            },
            "loadings": write_numbers(loadings),
        }
    return [write_numbers(row[: k + 1]) for k, row in enumerate(covariance)]


def read_covariance(entry: Entry, size: int) -> CovarianceMatrix:
    """Undo `write_covariance`."""
    read = _read_factors if isinstance(entry.value, dict) else _read_triangle
    covariance = read(entry, size)
    variances = np.nan_to_num(covariance.diagonal(), posinf=0)
    entry.require((variances >= -1e-8 * variances.max(initial=1)).all(), "has a negative variance")
    return covariance


def _read_factors(entry: Entry, size: int) -> FactoredCovariance:
    entries, width = entry["entries"], len(entry["loadings"].rows(size)[0].rows())
    loadings = entry["loadings"].numbers(size, width, finite=False)
    rows, columns = (entries[side].counts(most=size - 1) for side in ("row", "column"))
    entries.require(
        len(rows) == len(columns) and (rows >= columns).all(), "is not a lower triangle"
    )
    lower = sparse.csr_array((entries["value"].numbers(len(rows)), (rows, columns)), (size, size))
    return FactoredCovariance.of(sparse.csr_array(lower + sparse.tril(lower, -1).T), loadings)


def _read_triangle(entry: Entry, size: int) -> Floats:
    # The rows are read first, so that a short file cannot ask for a large matrix.
    rows = [row.numbers(k + 1, finite=False) for k, row in enumerate(entry.rows(size))]
    covariance = np.empty((size, size))
    for k, row in enumerate(rows):
        covariance[k, : k + 1] = covariance[: k + 1, k] = row
    return covariance


def write_random_effects(model: FittedModel) -> Json:
    """Write each grouping factor's covariance and, unless they are persons', its effects."""
    return [_write_factor(model, component) for component in model.variances.values()]


def _write_factor(model: FittedModel, component: VarianceComponent) -> Json:
    name, structure, held = component.name, component.structure, model.held
    entries = zip(structure.rows.tolist(), structure.columns.tolist(), component.theta, strict=True)
    shared, levels = model.shared_effects.get(name), None
    if shared is not None:
        levels = {
            "labels": to_json_value(shared.levels),
            "values": write_numbers(shared.values),
            "covariances": write_numbers(shared.covariances),
        }
    return {
        "factor": name,
        "n_levels": int(component.n_levels),
        "effects": [
            {"label": label, "role": role, "fixed_sd": held.sds.get((name, k))}
            for k, (label, role) in enumerate(
                zip(component.columns, model.roles.effects[name], strict=True)
            )
        ],
        "fixed_correlations": [
            {"row": i, "column": j, "value": value}
            for (own, i, j), value in held.correlations.items()
            if own == name
        ],
        "cholesky": [{"row": i, "column": j, "value": float(value)} for i, j, value in entries],
        "transform": write_numbers(component.transform),
        "modelled": write_marks(structure.modelled),
        "identified": write_marks(structure.identified),
        "levels": levels,
    }


def read_variances(random_effects: Entry, n_coefficients: int) -> dict[str, VarianceComponent]:
    """Read each factor's covariance, whose parameters follow the coefficients."""
    variances, start = {}, n_coefficients
    for name, factor in random_effects.named_rows("factor").items():
        columns = tuple(effect["label"].text() for effect in factor["effects"].rows())
        size, entries = len(columns), factor["cholesky"].rows()
        factor["effects"].require(0 < size <= MOST_VARIANCES, "has no entry, or too many")
        rows, dimensions = (
            np.array([entry[side].count(most=size - 1) for entry in entries], dtype=np.intp)
            for side in ("row", "column")
        )
        structure = Covariance(
            shape=(size, int(dimensions.max(initial=0)) + 1),
            rows=rows,
            columns=dimensions,
            modelled=factor["modelled"].marks(size, size),
            identified=factor["identified"].marks(size, size),
        )
        variances[name] = VarianceComponent(
            name=name,
            columns=columns,
            n_levels=factor["n_levels"].count(1),
            structure=structure,
            theta=np.array([entry["value"].number() for entry in entries], dtype=float),
            transform=factor["transform"].numbers(size, size),
            positions=start + np.arange(len(entries)),
        )
        start += len(entries)
    return variances


def read_shared_effects(random_effects: Entry) -> dict[str, LevelEffects]:
    """Read the effects of the factors that persons share."""
    shared = {}
    for name, factor in random_effects.named_rows("factor").items():
        if levels := factor["levels"]:
            labels, size = levels["labels"].labels(), len(factor["effects"].rows())
            values = levels["values"].numbers(len(labels), size)
            covariances = levels["covariances"].numbers(len(labels), size, size, finite=False)
            shared[name] = LevelEffects(labels, values, covariances)
    return shared


def read_held(document: Entry, spec: ModelSpec, labels: pd.Index) -> HeldValues:
    """Work out what was not estimated."""
    if spec.preset is not None:
        return ParameterLayout.of(spec.preset).held
    sds, correlations = {}, {}
    for name, factor in document["random_effects"].named_rows("factor").items():
        effects = factor["effects"].rows()
        for k, effect in enumerate(effects):
            if effect["fixed_sd"]:
                sds[name, k] = effect["fixed_sd"].number()
        for entry in factor["fixed_correlations"].rows():
            i, j = (entry[side].count(most=len(effects) - 1) for side in ("row", "column"))
            correlations[name, i, j] = entry["value"].number()
    origin, unit = (document["identification"][key].text() for key in ("origin", "unit"))
    coefficients = None
    if labels.isin(list(spec.fixed)).any():
        coefficients = ParameterMap.holding(labels, spec.fixed)
    return HeldValues(coefficients, sds, correlations, origin, unit)
