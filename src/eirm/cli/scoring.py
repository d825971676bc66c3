"""Read new responses in the form that a saved model scores."""

from argparse import Namespace

import pandas as pd

from eirm.cli.inputs import account, given, is_plain, plain_table, responses_from
from eirm.errors import OptionError
from eirm.responses import Responses
from eirm.results.fitted import FittedModel
from eirm.results.result import GLMMResult


def new_responses(args: Namespace, result: GLMMResult) -> tuple[Responses | pd.DataFrame, str]:
    """Return the data for ``abilities``, and a line on what was read.

    A file with the columns that the model was fitted to is taken as it stands. In any other, the
    columns that are named as the model's items hold the responses, unless options say otherwise.
    """
    model, options = result.fitted, Namespace(**vars(args))
    items = _items(result)
    response, item, person = _long_columns(model)
    if is_plain(args):
        used = [*model.recipe.predictor_columns, *model.extension.columns]
        frame, read = plain_table(args, [*response, item, *person, *used, *items])
        if set(response) <= set(frame):
            named = given(args, "person").get("person", person)
            return frame.rename(columns=dict(zip(named, person, strict=False))), read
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
    if model.spec.preset or set(response) <= set(responses.columns):
        return responses, account(responses)
    roles = {"response": response[0], "item": item, "person": person[0]}
    frame = responses.to_long()
    if "person" not in frame and args.person:
        frame["person"] = frame[args.person[0]]
    renamed = {old: new for old, new in roles.items() if old in frame and new not in frame}
    return frame.rename(columns=renamed), account(responses)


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
