"""The ability that goes with each sum of item scores."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError, TooLargeError, check_choice, listing, unknown
from eirm.formula.factors import positions
from eirm.inference.scoring import METHODS, AbilityTerms, score_persons
from eirm.model.extended.recipes import with_predictors
from eirm.results.fitted import FittedModel
from eirm.results.margins.grid import predictor_variables
from eirm.results.new_rows import new_rows
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.form import given_scores, some_cells
from eirm.results.scoring.item_grid import ItemGrid
from eirm.results.scoring.items import ItemCells
from eirm.results.scoring.posteriors import single_prior

MOST_POINTS = 1000
#: The abilities over which posteriors are summed reach so many SDs from the mean.
_REACH = 10.0
_MOST_NODES = 4001


def score_table(
    model: FittedModel,
    cells: ItemCells,
    population: tuple[float, float],
    method: str,
    items: str | Iterable[object] | None,
) -> pd.DataFrame:
    """Tabulate a form's `cells` for persons with this mean and SD of ability."""
    method = str(method).lower()
    check_choice("scoring method", method, METHODS)
    cells = _chosen(cells, items)
    scores = given_scores(model, cells.labels["item"].levels)
    lowest, highest = (sum(int(own[end]) for own in scores) for end in (0, -1))
    if highest - lowest > MOST_POINTS:
        raise TooLargeError(
            f"The items have {highest - lowest:,} points, and the limit for a score table is "
            f"{MOST_POINTS:,}. Name the items of one form with items=."
        )
    sufficient = _is_sufficient(cells, scores)
    if method != "eap" and not sufficient:
        raise OptionError(
            f"Persons with the same raw score differ in their {method.upper()} under this model. "
            "Use method='eap' for the mean ability at each summed score, or abilities(data=)."
        )
    share, ability, se = _by_summed_score(cells, scores, *population)
    if method != "eap":
        ability, se = _by_raw_score(cells, len(share), *population, method)
    index = pd.RangeIndex(lowest, highest + 1, name="score")
    table = pd.DataFrame({"ability": ability, "se": se, "share": share}, index)
    table = table[np.isfinite(ability)]  # no responses add up to the others
    note = "The raw score is sufficient, so these are the abilities of all who have it."
    if not sufficient:
        note = "These are posterior means given the summed score alone; abilities() uses each item."
    table.attrs.update(method=method, note=note)
    return table


def on_reporting_scale(table: pd.DataFrame, scale: object) -> pd.DataFrame:
    """Add `scaled` and `scaled_se` to abilities, given the origin and the unit."""
    if scale is None:
        return table
    try:
        origin, unit = np.array(scale, dtype=float).reshape(2)
    except (TypeError, ValueError):
        origin = unit = np.nan
    if not (np.isfinite(origin + unit) and unit > 0):
        raise OptionError(
            "scale= takes the reported score at ability 0 and the positive points for one unit of "
            f"ability, such as 500 and 100, not {scale!r}."
        )
    if table.columns.nlevels > 1:
        raise OptionError("scale= needs one ability a person.")
    return table.assign(scaled=origin + unit * table["ability"], scaled_se=unit * table["se"])


def population_at(
    model: FittedModel, grid: ItemGrid, at: Mapping[str, object]
) -> tuple[float, float]:
    """Return the mean and SD of ability in the fitted population, or among persons like `at`."""
    recipe, roles = model.recipe, model.roles
    variables = predictor_variables(recipe, model.extension)
    terms = [labels for term, labels in recipe.terms.items() if roles.terms[term] == "ability"]
    terms += [(label,) for label in recipe.formula.offsets if roles.terms[label] == "ability"]
    own = (bar for bar in recipe.formula.random if bar.name == roles.person)
    terms += [term for bar in own for term in bar.terms]
    if spread := model.extension.recipes.get("spread"):
        terms.append(tuple(spread.variables))
    columns = (name for term in terms for label in term for name in variables[label].columns)
    needed = [name for name in dict.fromkeys(columns) if roles.levels.get(name) != "item"]
    if not (named := [name for name in needed if name in at]):
        return grid.ability
    if lacking := [name for name in needed if name not in at]:
        raise OptionError(f"Ability also depends on {listing(lacking)}. Give its value in at= too.")
    if several := [name for name in named if pd.api.types.is_list_like(at[name])]:
        raise OptionError(f"A score table is for one value of {listing(several)}.")
    row = grid.rows({}).head(1).assign(**{name: at[name] for name in named})
    data = with_predictors(new_rows(model, row, with_response=False).data)
    prior = single_prior(TypeCurves.of(model, data, {}), model.variances[str(roles.person)])
    assert prior is not None
    variance = prior[1][0] ** 2
    for grouping in data.design.groupings:
        if grouping.name != roles.person:  # the person's school is not known
            z = grouping.matrix[0] * (np.array(roles.effects[grouping.name]) == "ability")
            variance += np.sum((z @ model.variances[grouping.name].factor) ** 2)
    return float(prior[0][0]), float(np.sqrt(variance))


def _chosen(cells: ItemCells, items: str | Iterable[object] | None) -> ItemCells:
    known = cells.labels["item"].levels
    if items is not None:
        wanted = pd.Index(list(items) if pd.api.types.is_list_like(items) else [items])
        places = positions(wanted.map(str), known.map(str))
        if (places < 0).any():
            raise OptionError("In items=: " + unknown("item", wanted[places < 0][0], known))
        if not len(places) or wanted.has_duplicates:
            raise OptionError("items= must name at least one item, and each only once.")
        cells, known = some_cells(cells, places), known[places]
    if (lacking := (cells.present & ~np.isfinite(cells.easiness)).any(axis=0)).any():
        raise OptionError(
            f"The model has no finite difficulty for {listing(known[lacking])}, so a score that "
            "counts them has no ability. Name the other items with items=."
        )
    return cells


def _is_sufficient(cells: ItemCells, scores: list[Ints]) -> bool:
    return bool(
        all(cells.families[k].canonical for k in np.unique(cells.kind))
        and np.allclose(cells.slope, cells.slope[0], rtol=1e-12, atol=0)
        and cells.slope[0] != 0
        and not cells.guessing.any()
        and all((np.diff(own) == 1).all() for own in scores)
    )


def _chances(cells: ItemCells, abilities: Floats) -> Floats:
    """Return each category's probability (items, categories, points)."""
    return cells.curves((0.0, 1.0)).probabilities(abilities)[0]


def _by_summed_score(
    cells: ItemCells, scores: list[Ints], mean: float, sd: float
) -> tuple[Floats, Floats, Floats]:
    """Return each sum's probability, and the posterior mean and SD of ability given it.

    The distribution of the sum at each ability is built item by item (Lord and Wingersky, 1984).
    """
    # No posterior is narrower than this, in SDs of the prior, so even nodes resolve them all.
    most_information = np.sum((cells.slope * cells.present.sum(axis=0)) ** 2)
    narrowest = (1 + sd**2 * most_information) ** -0.5
    z = np.linspace(-_REACH, _REACH, min(_MOST_NODES, 1 + 2 * int(1.5 * _REACH / narrowest)))
    joint = np.exp(-(z**2) / 2)[None]
    joint /= joint.sum()
    for chances, own in zip(_chances(cells, mean + sd * z), scores, strict=True):
        longer = np.zeros((len(joint) + own[-1] - own[0], len(z)))
        for chance, gain in zip(chances, own - own[0], strict=False):
            longer[gain : gain + len(joint)] += joint * chance
        joint = longer
    share = joint.sum(axis=1)
    posterior = joint / np.where(share > 0, share, np.nan)[:, None]
    centre = posterior @ z
    spread = np.sqrt((posterior * (z - centre[:, None]) ** 2).sum(axis=1))
    return share, mean + sd * centre, sd * spread


def _by_raw_score(
    cells: ItemCells, n_scores: int, mean: float, sd: float, method: str
) -> tuple[Floats, Floats]:
    """Score each sufficient total. The derivatives are then the cumulants of the total."""
    slope, total = cells.slope[0], np.arange(n_scores)

    def log_likelihood(abilities: Floats) -> Floats:
        of_zero = np.maximum(_chances(cells, abilities.ravel())[:, 0], np.finfo(float).eps)
        return slope * total * abilities + np.log(of_zero).sum(axis=0).reshape(abilities.shape)

    def terms(abilities: Floats) -> AbilityTerms:
        chances = _chances(cells, abilities.ravel())
        category = np.arange(chances.shape[1])[:, None]
        expected = (chances * category).sum(axis=1, keepdims=True)
        cumulants = [expected.sum(axis=(0, 1))]
        cumulants += [(chances * (category - expected) ** k).sum(axis=(0, 1)) for k in (2, 3)]
        first, second, third = (own.reshape(abilities.shape) for own in cumulants)
        information = slope**2 * second
        return AbilityTerms(
            score=slope * (total - first),
            observed=information,
            expected=information,
            warm=slope**3 * third,
        )

    scores = score_persons(
        log_likelihood, terms, np.full(n_scores, mean), np.full(n_scores, sd), method
    )
    return scores.ability, scores.se
