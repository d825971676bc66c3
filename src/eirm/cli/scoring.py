"""Read new responses in the form that a saved model scores."""

from argparse import Namespace

import pandas as pd

from eirm.cli.inputs import account, given, is_plain, plain_table, responses_from
from eirm.errors import OptionError, listing
from eirm.formula.factors import positions
from eirm.reporting.wording import counted
from eirm.responses import Responses
from eirm.responses.labels import fold
from eirm.results.fitted import FittedModel
from eirm.results.new_rows import with_empty_rows
from eirm.results.result import GLMMResult


def scored_file(args: Namespace, result: GLMMResult) -> tuple[pd.DataFrame, str]:
    """Return a row for each person in the file, empty if they have no response, and an account."""
    data, persons, read = _new_responses(args, result)
    table = result.abilities(args.method, data)
    if persons is not None:  # their long rows lack those who have no response
        table = with_empty_rows(table, persons, positions(table.index, persons))
    if n_lacking := table.attrs.get("not_scored"):
        read += f"\nNot scored: {counted(n_lacking, 'person')} with no complete row."
    return table, read


def _new_responses(
    args: Namespace, result: GLMMResult
) -> tuple[Responses | pd.DataFrame, pd.Index | None, str]:
    """Return the data for ``abilities``, any wide file's persons, and a line on what was read.

    A file with the columns that the model was fitted to is taken as it stands. In any other, the
    columns that are named as the model's items hold the responses, unless options say otherwise.
    """
    model, options = result.fitted, Namespace(**vars(args))
    items = _items(result)
    response, item, person = _long_columns(model)
    used = [*model.recipe.predictor_columns, *model.extension.columns]
    if is_plain(args):
        frame, read = plain_table(args, [*response, item, *person, *used, *items])
        if set(response) <= set(frame):
            named = given(args, "person").get("person", person)
            frame = frame.rename(columns=dict(zip(named, person, strict=False)))
            return frame, None, read
        options.items = [name for name in frame if name in set(items)]
        if not options.items:
            raise OptionError(
                f"{args.file} has no column that is named as one of the model's items, such as "
                f"{items[:1]}. For a long file, give item= and response=."
            )
        if args.person is None and set(person) <= set(frame):
            options.person = person
    # A few persons need not use every score or label, so the model says what these mean.
    coding = model.coding if model.coding.labels and not given(args, "coding", "key") else None
    if model.scale and not coding and not given(args, "max_score", "key", "coding"):
        options.max_score = model.scale.recode.shape[1] - 1
    responses = responses_from(options, coding)
    read, spellings = account(responses), _spellings(responses.items, items)
    if others := [name for name in responses.person_properties if name not in (*used, *person)]:
        read += f"\nColumns that are not scored: {listing(others)}."
    if not spellings and (model.spec.preset or set(response) <= set(responses.columns)):
        return responses, responses.persons, read
    roles = {"response": response[0], "item": item, "person": person[0]}
    frame = responses.to_long()
    frame["item"] = frame["item"].astype("category").cat.rename_categories(spellings)
    if "person" not in frame and args.person:
        frame["person"] = frame[args.person[0]]
    renamed = {old: new for old, new in roles.items() if old in frame and new not in frame}
    return frame.rename(columns=renamed), responses.persons, read


def _spellings(given: pd.Index, known: list[str]) -> dict[str, str]:
    """Map each item that the model has in another letter case to the model's name for it."""
    by_fold = {fold(name): name for name in set(known).difference(given)}
    return {name: by_fold[fold(name)] for name in given.difference(known) if fold(name) in by_fold}


def form_items(args: Namespace, result: GLMMResult) -> list[str] | None:
    """Return the model's items that ``--items`` selects, if it is given."""
    if args.items is None:
        return None
    names = _items(result)
    nobody = Responses.from_wide(pd.DataFrame([[0] * len(names), [1] * len(names)], columns=names))
    return nobody.bundles({"form": args.items})["form"]


def form_values(args: Namespace, result: GLMMResult) -> dict[str, object]:
    """Return ``--at`` as a mapping, with numbers for the model's covariates."""
    at: dict[str, object] = dict(args.at or ())
    covariates = [] if result.fitted.spec.preset else result.reference_grid.covariates.columns
    for name in set(at) & set(covariates):
        try:
            at[name] = float(str(at[name]))
        except ValueError:
            raise OptionError(f"In at=, {name!r} needs a number, not {at[name]!r}.") from None
    return at


def _items(result: GLMMResult) -> list[str]:
    model = result.fitted
    if model.spec.preset is not None:
        return list(model.spec.preset.items)
    item = model.roles.item or "item"
    if item in model.shared_effects:
        return list(model.shared_effects[item].levels.map(str))
    grid = result.reference_grid
    levels = grid.levels(item) if item in grid.columns else None
    return [] if levels is None else list(levels.map(str))


def _long_columns(model: FittedModel) -> tuple[list[str], str, list[str]]:
    """Return what the fitted data called the response, the items and the persons."""
    spec, recipe = model.spec, model.recipe
    response = list(spec.formula.left.names)
    if spec.preset is not None:
        return response, str(spec.item), [str(spec.person)]
    persons = spec.formula.groupings.get(str(recipe.person), (str(recipe.person),))
    return response, model.roles.item or "item", list(persons)
