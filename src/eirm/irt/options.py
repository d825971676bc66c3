"""Read the arguments of `fit_irt` into an item response model."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, OptionError, TooLargeError, check_choice, listing
from eirm.irt.bank import KnownItem, KnownValues, read_fixed
from eirm.irt.start import ItemStatistics, rest_correlations
from eirm.model.presets import FORMATS, ItemResponseModel
from eirm.model.presets.definition import GUESSING, SLOPE, parameters_of, title_of
from eirm.model.priors import PriorOption, choose_priors, option_counts
from eirm.model.steps import MOST_CATEGORIES
from eirm.numerics.cells import Cells
from eirm.responses import Responses
from eirm.responses.sampling import SamplingDesign
from eirm.responses.selection import Selection
from eirm.simulation.checks import numbers

MOST_ITEMS = 25_000
MOST_PARAMETERS = 75_000

ModelOption = str | Mapping[Selection, str]


def category_counts(scores: Cells, sampling: SamplingDesign) -> Ints:
    """Count each score of (persons, items) in each group, as (groups, scores, items)."""
    highest, n_groups = max(int(scores.max()), 1), len(sampling.groups)
    counts = np.zeros((n_groups, highest + 1, scores.shape[1]), int)
    for group in range(n_groups):
        own = (
            scores
            if n_groups == 1
            else scores.take(np.flatnonzero(sampling.group == group), axis=0)
        )
        for score in range(highest + 1):
            counts[group, score] = (own == score).sum(axis=0, dtype=np.int32)
    return counts


def define_model(
    responses: Responses,
    sampling: SamplingDesign,
    model: ModelOption,
    *,
    anchor: Selection | None = None,
    free: object = None,
    fixed: object = None,
    priors: PriorOption = "default",
    scaling: float | None = None,
) -> tuple[ItemResponseModel, ItemStatistics]:
    """Check the arguments of `fit_irt` that concern items.

    Returns
    -------
    ItemResponseModel
    ItemStatistics
        What the fit starts from.
    """
    check_size("items", responses.n_items, MOST_ITEMS)
    asked = read_formats(responses, model)
    parameters = parameters_of(asked)
    if scaling is not None:
        scaling = float(numbers("scaling", scaling, low=0.1, high=10))
    known = read_fixed(responses, fixed, parameters, scaling)
    formats = tuple(_format(name, item) for name, item in zip(asked, known.items, strict=True))
    given = category_counts(responses.stored_scores, sampling)
    scores = _item_scores(responses, given.sum(axis=0) > 0, formats, known)
    counts = np.zeros((len(given), max(map(len, scores)), responses.n_items), int)
    for item, own in enumerate(scores):
        occurring = [score for score in own if score < given.shape[1]]
        counts[:, : len(occurring), item] = given[:, occurring, item]
    n_options = option_counts(responses.n_options, responses.n_items)
    values = _fixed_slots(asked, formats, scores, known)
    chosen = choose_priors(priors, parameters, n_options, known.scaling)
    if isinstance(priors, str):
        # No guess gets an item right that a marker has scored.
        values[GUESSING, np.isinf(n_options) & np.isnan(values[GUESSING])] = 0
        exempt = tuple(item for item, name in enumerate(asked) if name != "3pl")
        chosen = replace(chosen, exempt=exempt if chosen else ())
    correlations = rest_correlations(responses.stored_scores, sampling.weights, sampling.group)
    everyone = np.ones((len(counts), responses.n_items), bool)
    definition = ItemResponseModel(
        items=responses.items,
        groups=sampling.groups,
        group_by=sampling.group_by,
        formats=formats,
        scores=scores,
        fixed=values,
        split=np.zeros((3, responses.n_items), bool),
        priors=chosen,
        given=counts > 0,
        used=everyone,
        centred=everyone,
        falling=correlations < 0,
    )
    split = _read_split(responses, asked, anchor, free) & definition.estimated
    definition = replace(definition, split=split)
    return replace(definition, used=definition.informative()), ItemStatistics(counts, correlations)


def read_model(model: object) -> str:
    """Return a key of `FORMATS`."""
    name = str(model).lower()
    name = {"rasch": "1pl", "graded": "grm"}.get(name, name)
    check_choice("model", name, FORMATS)
    return name


def read_formats(responses: Responses, model: ModelOption) -> list[str]:
    """Return each item's format, from one name or from a mapping of items to names."""
    if not isinstance(model, Mapping):
        return [read_model(model)] * responses.n_items
    formats = np.full(responses.n_items, "", dtype=object)
    for items, name in model.items():
        chosen = responses.items.isin(responses.bundles({"": items})[""])
        if (twice := chosen & (formats != "") & (formats != read_model(name))).any():
            raise OptionError(f"model= gives {listing(responses.items[twice])} two formats.")
        formats[chosen] = read_model(name)
    if (formats == "").any():
        raise OptionError(
            f"model= gives {listing(responses.items[formats == ''])} no format. Add them, or leave "
            "them out with select(items=...)."
        )
    return list(formats)


def read_parameters(names: object, formats: Collection[str]) -> Bools:
    """Mark a, b and c, (3,), from text such as "ab" or a list. None is all that `formats` have."""
    names = parameters_of(formats) if names is None else names
    chosen = list(names) if isinstance(names, Iterable) else [names]
    for name in chosen:
        check_choice(f"{title_of(formats)} parameter", name, parameters_of(formats))
    return np.array([name in chosen for name in "abc"])


def check_size(what: str, size: int, limit: int) -> None:
    """Refuse a model that is past a limit."""
    if size > limit:
        raise TooLargeError(
            f"The model has {size:,} {what}; the limit is {limit:,}. Fit it in parts, with "
            "responses.select(...)."
        )


def _format(asked: str, known: KnownItem) -> str:
    """Return the format asked for, unless the item's known values need another."""
    if known.format is not None and FORMATS[known.format].family.ordinal:
        return known.format
    if known.c:
        return "3pl"
    return "2pl" if asked == "1pl" and known.slope is not None else asked


def _item_scores(
    responses: Responses, given: Bools, formats: tuple[str, ...], known: KnownValues
) -> tuple[tuple[int, ...], ...]:
    """Return each item's categories as scores, from those that were `given` (scores, items)."""
    items = responses.items
    binary = np.array([not FORMATS[name].family.ordinal for name in formats])
    if (scored := binary & (responses.max_scores > 1)).any():
        raise DataError(
            f"The 1PL, 2PL and 3PL take scores of 0 and 1, but {listing(items[scored])} have more. "
            'Use "grm" or "gpcm" for them, as in model={"Q1:Q30": "3pl", "essay*": "gpcm"}.'
        )
    lowest = int(given[:, ~binary].any(axis=1).argmax())
    all_scores = []
    for item, bank in enumerate(known.items):
        occurring = np.flatnonzero(given[:, item]).tolist()
        if binary[item]:
            scores = [0, 1]
        elif bank.scores is not None:
            scores = list(bank.scores)
        elif len(occurring) > (1 if bank.b is None else len(bank.b)):
            scores = occurring
        elif bank.b is not None:
            first = 0 if len(given) <= len(bank.b) + 1 else lowest
            scores = list(range(first, first + len(bank.b) + 1))
        else:
            top = max([*occurring, lowest + 1])
            scores = [top - 1, top]
        if stray := sorted(set(occurring) - set(scores)):
            raise DataError(
                f"Item {items[item]!r} is fixed with the scores {listing(scores)}, but "
                f"{listing(stray)} occur too. Code the responses as the fixed values were."
            )
        check_size(f"categories in {items[item]!r}", len(scores), MOST_CATEGORIES)
        all_scores.append(tuple(scores))
    return tuple(all_scores)


def _fixed_slots(
    asked: list[str],
    formats: tuple[str, ...],
    scores: tuple[tuple[int, ...], ...],
    known: KnownValues,
) -> Floats:
    """Return the known slopes, b and c, as (slots, items) with NaN for the rest."""
    values = np.full((max(map(len, scores)) + 1, len(formats)), np.nan)
    values[SLOPE, np.equal(asked, "1pl")] = 1
    values[GUESSING, np.not_equal(asked, "3pl")] = 0
    for item, bank in enumerate(known.items):
        if bank.slope is not None:
            values[SLOPE, item] = bank.slope
        if bank.c is not None:
            values[GUESSING, item] = bank.c
        if bank.b is not None:
            _check_thresholds(bank, formats[item], len(scores[item]) - 1)
            values[1 : len(bank.b) + 1, item] = bank.b
    return values


def _check_thresholds(bank: KnownItem, name: str, steps: int) -> None:
    assert bank.b is not None
    if len(bank.b) != steps:
        raise OptionError(
            f"Item {bank.name!r} has {steps + 1} categories as a {name!r} item, so it takes "
            f"{steps} fixed b, not {len(bank.b)}."
        )
    rising = np.diff(bank.b) * (-1 if bank.slope is not None and bank.slope < 0 else 1) > 0
    if FORMATS[name].family.ordered_predictors and not rising.all():
        raise OptionError(
            f"The fixed thresholds of {bank.name!r} must rise, as it is a graded item. If they are "
            'partial credit steps, use model="gpcm".'
        )


def _read_split(
    responses: Responses, formats: list[str], anchor: Selection | None, free: object
) -> Bools:
    def mask(items: Selection) -> Bools:
        return np.asarray(responses.items.isin(responses.bundles({"": items})[""]))

    split = np.zeros((3, responses.n_items), bool)
    all_shared = isinstance(anchor, str) and anchor == "all"
    if all_shared and free is not None:
        raise OptionError('anchor="all" leaves no item for free=. Give one of the two.')
    if all_shared or (anchor is None and free is None):
        return split
    if isinstance(free, Mapping):
        for items, names in free.items():
            split[:, mask(items)] |= read_parameters(names, formats)[:, None]
    else:
        split[:] = read_parameters(free, formats)[:, None]
    anchored = np.zeros(responses.n_items, bool) if anchor is None else mask(anchor)
    if isinstance(free, Mapping) and (both := anchored & split.any(axis=0)).any():
        raise OptionError(f"{listing(responses.items[both])} cannot be both in anchor= and free=.")
    return split & ~anchored
