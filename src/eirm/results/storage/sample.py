"""What a saved model keeps of its sample and of its fit: counts, sums and messages."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.formula import to_json_value
from eirm.formula.factors import Factor
from eirm.formula.storage.json_values import Json
from eirm.inference.comparison import Fingerprint, FitStatistics
from eirm.inference.integration import Integration
from eirm.inference.nesting import CONSTANT, FIXED, RANDOM, SPREAD, ModelSpaces, Space
from eirm.inference.record import FitRecord
from eirm.likelihood.adaptive.rules import POINT_COUNTS
from eirm.numerics.newton import StopReason
from eirm.results.explained import VarianceShares
from eirm.results.fitted import FittedModel
from eirm.results.margins.grid import ReferenceGrid
from eirm.results.scoring.item_grid import CELL, ItemGrid
from eirm.results.scoring.nested_effects import JointItemEffects
from eirm.results.storage.entries import Entry, write_number, write_numbers

_STOP_REASONS = {
    "gradient": StopReason.TOLERANCE,
    "short step": StopReason.SHORT_STEP,
    "rounding": StopReason.ROUNDING,
    "no gain": StopReason.NO_GAIN,
    "step limit": StopReason.MOST_STEPS,
    "impossible start": StopReason.IMPOSSIBLE_START,
}
_SPACES = {"fixed effects": FIXED, "random effects": RANDOM, "spread": SPREAD, "constant": CONSTANT}
_MOST_NODES = 1000


@dataclass(frozen=True, eq=False)
class SampleSummary:
    """What a result works out from its data, and a loaded one has in their place.

    Attributes
    ----------
    reference_grid, group_sizes
        The first belongs to a formula, and the second to a result of `fit_irt`.
    item_grid, variance_shares
        None if they could not be worked out.
    """

    statistics: FitStatistics
    spaces: ModelSpaces | None
    reference_grid: ReferenceGrid | None
    item_grid: ItemGrid | None
    group_sizes: Ints | None
    variance_shares: VarianceShares | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def write_fit(model: FittedModel) -> Json:
    """Write the log-likelihood and how it was maximized."""
    record, rule = model.record, model.record.integration
    return {
        "log_likelihood": write_number(model.llf),
        "integration": {
            "method": rule.method,
            "nodes": int(rule.nodes),
            "automatic": bool(rule.automatic),
            "factor": rule.factor,
            "outer_factor": rule.grid_factor,
            "outer_nodes": int(rule.grid_nodes),
            "laplace_factors": rule.laplace_factors,
        },
        "stopped_by": next(k for k, v in _STOP_REASONS.items() if v is record.stop_reason),
        "evaluations": int(record.evaluations),
        "tolerance": float(record.tolerance),
        "enough_nodes": bool(record.enough_nodes),
        "positive_definite": bool(record.positive_definite),
        "linearized_replicates": [int(k) for k in record.linearized_replicates],
    }


def read_record(entry: Entry) -> FitRecord:
    """Undo `write_fit`, but for the log-likelihood."""
    rule = entry["integration"]
    most_nodes = _MOST_NODES if rule["method"].value == "adaptive" else max(POINT_COUNTS)
    integration = Integration(
        method=rule["method"].choice(("none", "adaptive", "sobol", "grid", "laplace")),
        nodes=rule["nodes"].count(1, most_nodes),
        automatic=rule["automatic"].flag(),
        factor=rule["factor"].text(),
        grid_factor=rule["outer_factor"].text(),
        grid_nodes=rule["outer_nodes"].count(),
        laplace_factors=rule["laplace_factors"].text(),
    )
    return FitRecord(
        integration=integration,
        stop_reason=_STOP_REASONS[entry["stopped_by"].choice(_STOP_REASONS)],
        evaluations=entry["evaluations"].count(),
        tolerance=entry["tolerance"].number(),
        enough_nodes=entry["enough_nodes"].flag(),
        positive_definite=entry["positive_definite"].flag(),
        linearized_replicates=tuple(entry["linearized_replicates"].counts().tolist()),
    )


def write_sample(sample: SampleSummary) -> Json:
    """Write a sample's summary."""
    statistics, grid, shares = sample.statistics, sample.reference_grid, sample.variance_shares
    persons, clusters = statistics.n_persons, statistics.n_clusters
    return {
        "n_responses": int(statistics.nobs),
        "n_persons": None if persons is None else int(persons),
        "group_sizes": None if sample.group_sizes is None else sample.group_sizes.tolist(),
        "weighted": bool(statistics.weighted),
        "n_clusters": None if clusters is None else int(clusters),
        "replicates": statistics.replicates,
        "notes": list(sample.notes),
        "warnings": list(sample.warnings),
        "reference_grid": None if grid is None else _write_grid(grid),
        "item_grid": None if sample.item_grid is None else _write_item_grid(sample.item_grid),
        "variance_shares": None if shares is None else _write_shares(shares),
        "comparison": {
            "family": statistics.family,
            "n_parameters": int(statistics.n_params),
            "n_variances": int(statistics.n_variances),
            "n_covariances": int(statistics.n_covariances),
            "n_dimensions": int(statistics.n_dimensions),
            "priors": statistics.priors,
            "log_prior": write_number(statistics.log_prior),
            "responses_digest": statistics.fingerprint.responses,
            "totals_digest": statistics.fingerprint.person_totals,
            "trials_digest": statistics.fingerprint.trials,
            "spaces": None if sample.spaces is None else _write_spaces(sample.spaces),
        },
    }


def read_sample(entry: Entry, model: FittedModel) -> SampleSummary:
    """Undo `write_sample`."""
    comparison, preset = entry["comparison"], model.spec.preset
    statistics = FitStatistics(
        label=model.spec.text,
        llf=model.llf,
        n_params=comparison["n_parameters"].count(),
        n_variances=comparison["n_variances"].count(),
        n_covariances=comparison["n_covariances"].count(),
        n_dimensions=comparison["n_dimensions"].count(),
        nobs=entry["n_responses"].count(1),
        n_persons=entry["n_persons"].count(1) if preset else entry["n_persons"].optional_count(1),
        fingerprint=Fingerprint(
            comparison["responses_digest"].text(),
            comparison["totals_digest"].optional_text(),
            comparison["trials_digest"].optional_text(),
        ),
        approximation=model.record.approximation,
        family=comparison["family"].text(),
        weighted=entry["weighted"].flag(),
        n_clusters=entry["n_clusters"].optional_count(),
        replicates=entry["replicates"].text(),
        priors=comparison["priors"].text(),
        log_prior=comparison["log_prior"].number(finite=False),
    )
    shares, grid = entry["variance_shares"], entry["reference_grid"]
    return SampleSummary(
        statistics=statistics,
        spaces=_read_spaces(comparison["spaces"]) if comparison["spaces"] else None,
        reference_grid=None if preset and not grid else _read_grid(grid),
        item_grid=_read_item_grid(entry["item_grid"], model) if entry["item_grid"] else None,
        group_sizes=entry["group_sizes"].counts(len(preset.groups)) if preset else None,
        variance_shares=_read_shares(shares) if shares else None,
        notes=entry["notes"].texts(),
        warnings=entry["warnings"].texts(),
    )


def _write_shares(shares: VarianceShares) -> Json:
    return {
        "fixed": write_number(shares.fixed),
        "random": {name: write_number(variance) for name, variance in shares.random.items()},
        "residual": write_number(shares.residual),
    }


def _read_shares(entry: Entry) -> VarianceShares:
    random = {name: own.number(finite=False) for name, own in entry["random"].members().items()}
    fixed, residual = (entry[key].number(finite=False) for key in ("fixed", "residual"))
    return VarianceShares(fixed, random, residual)


def _write_grid(grid: ReferenceGrid) -> Json:
    def column(values: pd.Series) -> Json:
        is_factor = isinstance(values.dtype, pd.CategoricalDtype)
        return {
            "values": to_json_value(pd.Index(values.tolist(), tupleize_cols=False)),
            "levels": to_json_value(grid.levels(str(values.name))) if is_factor else None,
        }

    factors: list[Json] = [
        {"columns": {name: column(block[name]) for name in block}, "shares": write_numbers(shares)}
        for block, shares in zip(grid.blocks, grid.shares, strict=True)
    ]
    covariates: dict[str, Json] = {
        name: {key: write_number(summary[key]) for key in ("mean", "low", "high")}
        for name, summary in grid.covariates.items()
    }
    return {"factors": factors, "covariates": covariates}


def _read_grid(entry: Entry) -> ReferenceGrid:
    blocks, shares = [], []
    for factor in entry["factors"].rows():
        shares.append(factor["shares"].numbers(None))
        columns = {}
        for name, column in factor["columns"].members().items():
            values = column["values"].labels(distinct=False)
            column.require(len(values) == len(shares[-1]), "needs a value for each share")
            if column["levels"]:
                levels = column["levels"].labels()
                column.require(values.isin(levels).all(), "has a value that is no level")
                values = pd.Categorical(values, levels)
            columns[name] = values
        blocks.append(pd.DataFrame(columns))
    keys = ["mean", "low", "high"]
    covariates = {
        name: [summary[key].number(finite=False) for key in keys]
        for name, summary in entry["covariates"].members().items()
    }
    return ReferenceGrid(tuple(blocks), tuple(shares), pd.DataFrame(covariates, keys, dtype=float))


def _write_item_grid(grid: ItemGrid) -> Json:
    return {
        "item": grid.item,
        "groups": list(grid.groups),
        "conditions": list(grid.conditions),
        "facets": list(grid.facets),
        "ability_mean": write_number(grid.ability[0]),
        "ability_sd": write_number(grid.ability[1]),
        "mean_ability_row": write_numbers(grid.typical),
        "rows": _write_grid(grid.grid),
        **({"joint_effects": _write_joint(grid.joint_effects)} if grid.joint_effects else {}),
    }


def _write_joint(joint: JointItemEffects) -> Json:
    factors: list[Json] = [
        {"factor": name, "labels": to_json_value(own.levels), "positions": own.codes.tolist()}
        for name, own in joint.levels.items()
    ]
    return {"factors": factors, "covariances": write_numbers(joint.covariances)}


def _read_joint(entry: Entry, model: FittedModel) -> JointItemEffects:
    levels, n_rows = {}, len(entry["covariances"].rows())
    for name, factor in entry["factors"].named_rows("factor").items():
        labels = factor["labels"].labels()
        levels[name] = Factor(factor["positions"].counts(n_rows, most=len(labels) - 1), labels)
    in_order = [name for name in model.variances if name in levels]
    entry["factors"].require(levels and list(levels) == in_order, "must name grouping factors")
    combinations = set(zip(*(own.codes for own in levels.values()), strict=True))
    entry["factors"].require(0 < len(combinations) == n_rows, "must list distinct combinations")
    size = sum(len(model.variances[name].columns) for name in levels)
    return JointItemEffects(levels, entry["covariances"].numbers(n_rows, size, size))


def _read_item_grid(entry: Entry, model: FittedModel) -> ItemGrid:
    mean, sd = (entry[key].number(finite=False) for key in ("ability_mean", "ability_sd"))
    row, joint = entry["mean_ability_row"], entry.members().get("joint_effects")
    grid = ItemGrid(
        grid=_read_grid(entry["rows"]),
        item=entry["item"].text(),
        groups=entry["groups"].texts(),
        conditions=entry["conditions"].texts(),
        facets=entry["facets"].texts(),
        typical=row.numbers(len(model.estimates.labels) if row.rows() else 0),
        ability=(mean, sd),
        joint_effects=_read_joint(joint, model) if joint else None,
    )
    named = {CELL, grid.item, *grid.groups, *grid.conditions, *grid.facets}
    entry["rows"].require(named <= set(grid.grid.columns), "lacks a column")
    return grid


def _write_spaces(spaces: ModelSpaces) -> Json:
    def rounded(values: Floats) -> Json:
        """Keep the digits that the check of nesting needs."""
        return [float(f"{value:.11g}") for value in values]

    def write(own: Mapping[str, Space]) -> Json:
        names = {part: name for name, part in _SPACES.items()}
        return {
            names.get(part, part): {
                "member": rounded(space.member),
                "normal": rounded(space.normal),
                "level": float(space.level),
            }
            for part, space in own.items()
        }

    return {digest: write(own) for digest, own in spaces.sketches.items()}


def _read_spaces(entry: Entry) -> ModelSpaces:
    sketches: dict[str, dict[str, Space]] = {}
    for digest, parts in entry.members().items():
        parts.require("constant" in parts.members(), "lacks 'constant'")
        sketches[digest] = {}
        for name, part in parts.members().items():
            member, normal = part["member"].numbers(None), part["normal"].numbers(None)
            fits = len(normal) and (len(member) < len(normal) or len(member) % len(normal) == 0)
            part.require(fits, "has a member and a normal whose lengths do not match")
            sketches[digest][_SPACES.get(name, name)] = Space(
                member, normal, part["level"].number()
            )
    return ModelSpaces(sketches)
