"""Simulate an exam."""

import inspect
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import OptionError, explaining_lack_of_memory, listing
from eirm.inference.measurement import ItemModel
from eirm.responses import Responses
from eirm.responses.builders.cells import Declarations
from eirm.responses.builders.wide import build_wide
from eirm.simulation.checks import Seed, check_exam_size, count, generator, numbers
from eirm.simulation.fitted import simulate_fitted
from eirm.simulation.items import (
    PlantedDIF,
    TrueItemParameters,
    bundle_labels,
    consecutive_parts,
    dif_columns,
    dif_table,
    draw_items,
    numbered,
)
from eirm.simulation.persons import Groups, draw_groups, draw_persons
from eirm.simulation.scores import draw_scores, person_blocks


@explaining_lack_of_memory()
def simulate(
    n_persons: int | ItemModel,
    n_items: int | None = None,
    *,
    model: str = "rasch",
    easiness: ArrayLike | None = None,
    discrimination: ArrayLike | None = None,
    guessing: ArrayLike | None = None,
    max_scores: ArrayLike | None = None,
    groups: Groups = 2,
    gap: ArrayLike = 0.0,
    sd: float = 1.0,
    spread: ArrayLike = 1.0,
    dif: PlantedDIF = None,
    bundles: int | Sequence[Hashable] | None = None,
    bundle_dif: PlantedDIF = None,
    bundle_sd: float = 0.0,
    covariates: Mapping[str, float] | None = None,
    schools: int | None = None,
    school_sd: float = 0.5,
    booklets: int | None = None,
    missing: float = 0.0,
    seed: Seed = None,
) -> Responses:
    """Simulate an exam, from the options below or from a fitted model.

    With ``eta = discrimination * ability + easiness + dif``, a right answer has probability
    ``guessing + (1 - guessing) / (1 + exp(-eta))``. In the partial credit model each step has its
    own easiness, and eta is the log odds of score k against k - 1.

    Parameters
    ----------
    n_persons
        The number of persons. Or give a fitted model here, with no option but `seed`: its persons
        then get new abilities and answer the items that they answered before.
    n_items
        The number of items.
    model : {"rasch", "pcm", "2pl", "3pl"}
        Chooses the defaults of the next four.
    easiness : number or (items,), for "pcm" also (items, steps)
        Standard normal by default.
    discrimination : number or (items,)
        By default lognormal with log SD 0.3 for "2pl" and "3pl", otherwise 1.
    guessing : number or (items,)
        By default 0.2 for "3pl", otherwise 0.
    max_scores : number or (items,)
        The highest scores under "pcm", by default 2.
    groups
        A number of equal groups, the focal group's share such as 0.12, or ``{label: share}`` with
        the reference group first. The default labels are "reference" and "focal" (with more
        groups, "focal1", "focal2", ...).
    gap : number or (focal groups,)
        The focal mean ability minus the reference group's, which is 0.
    sd
        The reference group's ability SD, before covariates and schools add to it.
    spread : number or (focal groups,)
        The focal ability SD over the reference group's.
    dif : {item name or position: logits}, (items,) or (focal groups, items)
        Added to the focal group's easiness, so that positive DIF favours it.
    bundles
        A number of bundles of consecutive items, or a label for each item.
    bundle_dif : {bundle name or position: logits}, (bundles,) or (focal groups, bundles)
        DIF shared by all items of a bundle, on top of `dif`.
    bundle_sd
        The SD of a person-by-bundle (testlet) effect on ability.
    covariates
        ``{name: slope on ability}`` for standard normal person properties.
    schools
        A number of equal schools.
    school_sd
        The SD of the schools' effects on ability.
    booklets
        Cut the items into this many blocks; each booklet holds one block and the next.
    missing
        The chance that a response is absent (not presented), completely at random.
    seed
        A whole number, a NumPy Generator, or None for fresh randomness. One seed gives the same
        items whatever the persons.

    Returns
    -------
    Responses
        The person properties are ``group``, the true ``ability``, and any covariates, ``school``
        and ``booklet``. The item properties are the true ``easiness``, ``discrimination``,
        ``guessing`` and ``dif`` (``dif_<label>`` with several focal groups), and any ``bundle``
        and ``step1``, ``step2``, ...

    Examples
    --------
    >>> exam = simulate(500, 4, groups=0.2, gap=-0.4, dif={"item2": -0.6}, seed=1)
    >>> exam.scores.shape
    (500, 4)
    >>> exam.item_properties["dif"].tolist()
    [0.0, -0.6, 0.0, 0.0]
    """
    if isinstance(n_persons, ItemModel):
        _refuse_options(locals())
        return simulate_fitted(n_persons, seed)
    n_persons = count("n_persons", n_persons)
    if n_items is None:
        raise OptionError(
            f"n_items must be a whole number too. Give it, as in simulate({n_persons}, 20)."
        )
    n_items = count("n_items", n_items)
    check_exam_size(n_persons, n_items)
    item_rng, person_rng, score_rng, missing_rng = generator(seed).spawn(4)
    missing = float(numbers("missing", missing, low=0, high=1))
    bundle_sd = float(numbers("bundle_sd", bundle_sd, low=0))
    if bundles is None and (bundle_dif is not None or bundle_sd):
        raise OptionError("bundle_dif and bundle_sd need bundles. Give their number or labels.")

    curves = draw_items(model, n_items, easiness, discrimination, guessing, max_scores, item_rng)
    group = draw_groups(groups, n_persons, person_rng)
    persons = draw_persons(group, gap, sd, spread, covariates, schools, school_sd, person_rng)
    items, shift = _item_table(curves, group.categories[1:], dif, bundles, bundle_dif)
    scores = _scores(curves, shift, persons, items, bundle_sd, score_rng)
    if booklets is not None:
        absent = _outside_booklets(count("booklets", booklets, 3, n_items), n_items)
        booklet = np.arange(n_persons) % booklets
        persons["booklet"] = pd.Categorical.from_codes(booklet, numbered("booklet", booklets))
        scores[absent[booklet]] = -1
    if missing:
        for block in person_blocks(n_persons, n_items):
            scores[block][missing_rng.random(scores[block].shape) < missing] = -1
    store = build_wide(
        scores,
        items=list(items.index),
        person=None,
        answers=None,
        pad=False,
        person_properties=persons,
        item_properties=items,
        declared=Declarations.of({"max_score": np.isfinite(curves.steps).sum(axis=1)}),
        copy=False,
    )
    return Responses(store)


def _refuse_options(arguments: Mapping[str, object]) -> None:
    defaults: dict[str, object] = {
        "n_items": None,
        **(inspect.unwrap(simulate).__kwdefaults__ or {}),
    }
    del defaults["seed"]
    given = [
        name for name in defaults if np.asarray(arguments[name], object).tolist() != defaults[name]
    ]
    if given:
        raise OptionError(f"A fitted model sets the whole exam. Leave out {listing(given)}.")


def _item_table(
    curves: TrueItemParameters,
    focal: pd.Index,
    dif: PlantedDIF,
    bundles: int | Sequence[Hashable] | None,
    bundle_dif: PlantedDIF,
) -> tuple[pd.DataFrame, Floats]:
    """Return the item properties, and each group's DIF (groups, items)."""
    names, columns = numbered("item", len(curves.steps)), curves.columns()
    shift = dif_table("dif", dif, "item", names, len(focal))
    if bundles is not None:
        bundle = columns["bundle"] = bundle_labels(bundles, len(names))
        shared = dif_table("bundle_dif", bundle_dif, "bundle", bundle.categories, len(focal))
        shift += shared[:, bundle.codes]
    columns.update(zip(dif_columns(focal), shift, strict=True))
    return pd.DataFrame(columns, index=names), np.vstack([np.zeros(len(names)), shift])


def _scores(
    curves: TrueItemParameters,
    shift: Floats,
    persons: pd.DataFrame,
    items: pd.DataFrame,
    bundle_sd: float,
    rng: np.random.Generator,
) -> Ints:
    ability, group = persons["ability"].to_numpy(), persons["group"].array.codes
    scores = np.empty((len(persons), len(items)), dtype=np.int8)
    for block in person_blocks(len(persons), curves.steps.size):
        theta = ability[block, None]
        if bundle_sd:
            bundle = items["bundle"].array
            effects = rng.normal(0, bundle_sd, (len(theta), len(bundle.categories)))
            theta = theta + effects[:, bundle.codes]
        scores[block] = draw_scores(curves.probabilities(theta, shift[group[block]]), rng)
    return scores


def _outside_booklets(booklets: int, n_items: int) -> Bools:
    """Mark (booklets, items) the items that each booklet lacks."""
    block = consecutive_parts(n_items, booklets)
    blocks_ahead = (block - np.arange(booklets)[:, None]) % booklets
    return blocks_ahead > 1
