"""What a saved model is: its family and terms or its items' formats, priors, and codings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

import numpy as np

from eirm.families import get_family
from eirm.formula import Recipe, to_json_value
from eirm.formula.storage.json_values import Json
from eirm.model.presets import FORMATS, ItemResponseModel
from eirm.model.presets.binding import specify
from eirm.model.priors import Pair, Priors
from eirm.model.roles import Level, Role, Roles
from eirm.model.spec import ModelSpec
from eirm.model.steps import MOST_CATEGORIES, Scale
from eirm.responses import ResponseCoding
from eirm.results.storage.entries import Entry, write_marks, write_number, write_numbers

_HIGHEST_SCORE = 127


def write_spec(spec: ModelSpec) -> Json:
    """Write all of a specification but its formulas, which stand with their codings."""
    return {
        "family": spec.family.name,
        "link": spec.family.link,
        "person": spec.person,
        "item": spec.item,
        "facets": None if spec.facets is None else list(spec.facets),
        "known_guessing": spec.guessing if isinstance(spec.guessing, float) else None,
        "fixed": {label: write_number(value) for label, value in spec.fixed.items()},
        "priors": _write_priors(spec.priors),
        "item_response_model": _write_preset(spec.preset) if spec.preset else None,
    }


def read_spec(entry: Entry, recipe: Recipe, named: Mapping[str, Recipe]) -> ModelSpec:
    """Undo `write_spec`, given the coded formulas."""
    formulas = {name: own.formula for name, own in named.items()}
    known = entry["known_guessing"]
    known.require(not known or 0 < known.number() < 1, "is not a chance")
    known.require(not (known and "guessing" in named), "stands beside terms for the guessing")
    spec = ModelSpec(
        formula=recipe.formula,
        family=get_family(entry["family"].text(), entry["link"].text()),
        person=entry["person"].optional_text(),
        item=entry["item"].optional_text(),
        facets=entry["facets"].texts() if entry["facets"] else None,
        discrimination=formulas.get("discrimination"),
        guessing=known.number() if known else formulas.get("guessing"),
        spread=formulas.get("spread"),
        priors=_read_priors(entry["priors"]),
        fixed={label: value.number() for label, value in entry["fixed"].members().items()},
    )
    if not entry["item_response_model"]:
        return spec
    preset = _read_preset(entry["item_response_model"], spec.priors)
    entry["family"].require(specify(preset).family == spec.family, "is not that of the items")
    return replace(spec, preset=preset)


def _write_priors(priors: Priors) -> Json:
    def pair(shapes: Pair | None) -> Json:
        return None if shapes is None else [float(shape) for shape in shapes]

    return {
        "log_a_normal": pair(priors.a),
        "b_normal": pair(priors.b),
        "c_beta": None if priors.c is None else [pair(shapes) for shapes in priors.c],
        "scaling": float(priors.scaling),
        "items_without": [int(item) for item in priors.exempt],
    }


def _read_priors(entry: Entry) -> Priors:
    def pair(shapes: Entry) -> Pair | None:
        if not shapes:
            return None
        first, second = shapes.numbers(2).tolist()
        shapes.require(second > 0, "must end in a positive number")
        return first, second

    entry["scaling"].require(entry["scaling"].number() > 0, "must be positive")
    return Priors(
        a=pair(entry["log_a_normal"]),
        b=pair(entry["b_normal"]),
        c=tuple(map(pair, entry["c_beta"].rows())) if entry["c_beta"] else None,
        scaling=entry["scaling"].number(),
        exempt=tuple(entry["items_without"].counts().tolist()),
    )


def _write_preset(model: ItemResponseModel) -> Json:
    items: list[Json] = [
        {
            "item": str(name),
            "model": model.formats[k],
            "scores": [int(score) for score in model.scores[k]],
            "fixed": write_numbers(model.fixed[:, k]),
            "free_by_group": "".join(np.array(list("abc"))[model.split[:, k]]),
            "falling": bool(model.falling[k]),
            "categories_seen": write_marks(model.given[:, :, k]),
            "used": write_marks(model.used[:, k]),
            "centred": write_marks(model.centred[:, k]),
        }
        for k, name in enumerate(model.items)
    ]
    return {"group_by": list(model.group_by), "groups": to_json_value(model.groups), "items": items}


def _read_preset(entry: Entry, priors: Priors) -> ItemResponseModel:
    groups, rows = entry["groups"].labels("group"), entry["items"].rows()
    entry.require(len(groups) and rows, "has no group or no item")
    names = Entry({"labels": [row["item"].text() for row in rows]}, entry["items"].path)
    scores = tuple(_read_scores(row["scores"], least=2) for row in rows)
    n_categories = max(map(len, scores))
    free = [row["free_by_group"].choice(("", *"abc", "ab", "ac", "bc", "abc")) for row in rows]
    return ItemResponseModel(
        items=names.labels("item"),
        groups=groups,
        group_by=entry["group_by"].texts(),
        formats=tuple(row["model"].choice(FORMATS) for row in rows),
        scores=scores,
        fixed=np.stack([row["fixed"].numbers(n_categories + 1, finite=False) for row in rows], -1),
        split=np.array([[letter in own for own in free] for letter in "abc"]),
        priors=priors,
        given=np.stack([r["categories_seen"].marks(len(groups), n_categories) for r in rows], -1),
        used=np.stack([row["used"].marks(len(groups)) for row in rows], -1),
        centred=np.stack([row["centred"].marks(len(groups)) for row in rows], -1),
        falling=np.array([row["falling"].flag() for row in rows]),
    )


def _read_scores(entry: Entry, least: int) -> tuple[int, ...]:
    scores = entry.counts(most=_HIGHEST_SCORE)
    entry.require(least <= len(scores) <= MOST_CATEGORIES, "has too few or too many scores")
    entry.require((np.diff(scores) > 0).all(), "must rise")
    return tuple(scores.tolist())


def read_recipe(entry: Entry) -> Recipe:
    """Read a formula with the coding of its variables."""
    return Recipe.from_dict({key: member.value for key, member in entry.members().items()})


def write_coding(coding: ResponseCoding) -> Json:
    """Write the score of each response label."""
    scores: dict[str, Json] = dict(zip(coding.labels, coding.scores, strict=True))
    return {"scores": scores, "numbers_are_scores": coding.numbers}


def read_coding(entry: Entry) -> ResponseCoding:
    """Undo `write_coding`."""
    scores = {label: score.count() for label, score in entry["scores"].members().items()}
    return ResponseCoding(tuple(scores), tuple(scores.values()), entry["numbers_are_scores"].flag())


def write_scale(scale: Scale) -> Json:
    """Write the scores that each item has, from its lowest category."""
    return {
        "items": to_json_value(scale.items),
        "scores": [list(own) for own in scale.scores],
        "names": None if scale.categories is None else to_json_value(list(scale.categories)),
    }


def read_scale(entry: Entry) -> Scale:
    """Undo `write_scale`. Its notes and warnings are among those of the sample."""
    items = entry["items"].labels()
    scores = [_read_scores(row, least=1) for row in entry["scores"].rows(len(items))]
    names = tuple(row.label() for row in entry["names"].rows()) if entry["names"] else None
    return replace(Scale.with_scores(items, scores), categories=names)


def write_roles(roles: Roles) -> Json:
    """Write what the columns and terms belong to. Coefficients and effects carry their own."""
    return {
        "person": roles.person,
        "item": roles.item,
        "columns": dict(roles.levels),
        "terms": [{"term": name, "role": role} for name, role in roles.terms.items()],
        "dimensions": list(roles.dimensions),
        "origin_coefficient": roles.origin,
    }


def read_roles(entry: Entry, coefficients: Entry, random_effects: Entry, recipe: Recipe) -> Roles:
    """Undo `write_roles`, with the roles that the coefficients and the random effects state."""
    roles, levels = get_args(Role), get_args(Level)
    columns = tuple(row["role"].choice(roles) for row in coefficients.rows() if row["role"])
    factors = random_effects.named_rows("factor")
    as_written = [name for name in recipe.formula.groupings if name in factors]
    return Roles(
        person=entry["person"].optional_text(),
        item=entry["item"].optional_text(),
        levels={name: own.choice(levels) for name, own in entry["columns"].members().items()},
        terms={
            n: row["role"].choice(roles) for n, row in entry["terms"].named_rows("term").items()
        },
        columns=columns,
        effects={
            name: tuple(effect["role"].choice(roles) for effect in factors[name]["effects"].rows())
            for name in dict.fromkeys([*as_written, *factors])
        },
        dimensions=entry["dimensions"].texts(),
        origin=entry["origin_coefficient"].optional_count(most=len(columns) - 1),
    )
