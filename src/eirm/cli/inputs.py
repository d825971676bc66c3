"""From a command's options to the library's data and arguments."""

import os
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from eirm.errors import OptionError, listing
from eirm.reporting.wording import counted
from eirm.responses import Replicates, ResponseCoding, Responses, read_responses
from eirm.responses.files import FileOptions, load_table
from eirm.responses.files.column_types import plain_frame
from eirm.responses.labels import Names

_FORMAT = ("sheet", "separator", "decimal", "quote", "encoding", "skip", "header", "layout")
_LONG = ("position", "response_properties")
_WIDE = ("pad",)
_RESPONSES = (
    *("items", "item", "response", "item_properties", "person_properties", "answers", "key"),
    *("key_row", "options", "form", "arranged", "max_score", "policy", "coding"),
    *("omitted", "not_reached", "multiple", "not_presented", *_LONG, *_WIDE),
)
_FILES = {
    "file": "responses",
    "model": "model",
    "bank": "bank",
    "key": "key",
    "item_properties": "item properties",
    "person_properties": "person properties",
}


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the options that the user gave, so that the defaults stay the library's."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def replication(args: Namespace) -> dict[str, Any]:
    """Return the argument ``replicates=``, if any of its options was given."""
    fay, method, scale = args.fay, args.replicate_method, args.replicate_scale
    if not given(args, "replicates", "zone", "half", "fay", "replicate_method", "replicate_scale"):
        return {}
    if (args.replicates is None) == (args.zone is None):
        raise OptionError("Give either --replicates, or --zone with --half.")
    if args.zone is None and (args.half or (fay, method, scale) == (None, None, None)):
        raise OptionError(
            "Beside --replicates, say how they were made: --fay 0.5 (PISA), --replicate-method or "
            "--replicate-scale. --half belongs with --zone."
        )
    if (fay, method, scale) == (None, None, None):
        return {"replicates": Replicates.jackknife(args.zone, args.half)}
    columns, zones = args.replicates or (), {"zone": args.zone, "half": args.half}
    return {"replicates": Replicates(columns, fay=fay, method=method, scale=scale, **zones)}


def is_plain(args: Namespace) -> bool:
    """Tell whether no option says where the responses are or how to score them."""
    return not given(args, *_RESPONSES)


def responses_from(args: Namespace, coding: ResponseCoding | None = None) -> Responses:
    """Read a wide or long file of responses, with a fitted `coding` if there is one."""
    is_long = bool(given(args, "item", "response"))
    for name in given(args, *(_WIDE if is_long else _LONG)):
        shape = "wide file" if is_long else "long file, read with item= and response="
        raise OptionError(f"{name}= is for a {shape}.")
    options = given(args, *_FORMAT, *_RESPONSES)
    if coding is not None:
        options["coding"] = coding
    if args.policy:
        options["policy"] = {state.replace("-", "_"): how for state, how in args.policy}
    if args.coding:
        options["coding"] = {label: score for score, label in enumerate(args.coding)}
    if args.options and args.options.isdecimal() and len(args.options) == 1:
        options["options"] = int(args.options)
    return read_responses(args.file, person=_one_or_all(args.person), **options)


def model_data(args: Namespace) -> tuple[dict[str, Any], str]:
    """Return `fit`'s data, and a line on what was read.

    A file that holds the formula's response is taken as it stands, unless options say how to score.
    """
    from eirm.formula import parse, parse_one_sided  # only `fit` needs it

    formula = parse(args.formula)
    naming = {"item", "response"} if args.item and _stays_long(args, formula.response) else set()
    if naming.issuperset(given(args, *_RESPONSES)):
        options = given(args, "person_weights", "cluster", "zone", "half", "item")
        terms = given(args, "discrimination", "guessing", "spread").values()
        named = [parse_one_sided(text) for text in terms if isinstance(text, str)]
        text = " ".join(own.text for own in (formula, *named))
        words = [a or b for a, b in re.findall(r"`([^`]+)`|([^\W\d][\w.]*)", text)]
        used = formula.variables(words)
        names = [*used.response, *used.predictors, *used.groupings, *options.values()]
        names += [name for own in named for name in own.variables(words).predictors]
        frame, read = plain_table(args, [*names, *(args.person or ())])
        if "response" not in used.response or "response" in frame:
            return {"data": frame, "person": _one_or_all(args.person), "item": args.item}, read
    responses = responses_from(args)
    return {"data": responses}, account(responses)


def _stays_long(args: Namespace, response: str) -> bool:
    """Tell whether --item only names a column, as for ratings, which repeat a person's items."""
    if args.response is None:
        return bool(args.facets) or response != "response"
    return bool(args.facets) and args.response == response


def account(responses: Responses) -> str:
    """Say in a line what was read, and in another what was not."""
    held = f"{responses.account.summary().title}, scored 0 to {responses.max_scores.max()}"
    return _read(held, responses.account.left_out.to_numpy(), responses.account.notes)


def _read(held: str, left_out: Iterable[tuple[str, int, str]], notes: Iterable[str]) -> str:
    lost = ", ".join(f"{counted(n, unit[:-1])} ({why})" for unit, n, why in left_out)
    lines = [f"Read {held}.", *([f"Left out: {lost}."] if lost else [])]
    # The sheet or code page that was chosen; other notes were given as warnings.
    return "\n".join([*lines, *(note for note in notes if note.startswith("Read "))])


def plain_table(args: Namespace, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Read a table whose index is the file's row numbers, with columns spelled as in `names`."""
    options = FileOptions(expected=names, **given(args, *_FORMAT))
    table = load_table(args.file, options)
    frame = plain_frame(table)
    header = Names(frame.columns, "column")
    spelled = {header.find(name): name for name in names if header.get(name) is not None}
    respelled = {old: new for old, new in spelled.items() if old not in names}
    return frame.rename(columns=respelled), _read(
        counted(len(frame), "row"), table.left_out, table.notes
    )


def comparison(args: Namespace, responses: Responses) -> dict[str, Any]:
    """Return the arguments that `dif`, `dbf` and `report` share."""
    options = given(args, "reference", "focal", "anchor", "bundles", "person_weights", "cluster")
    if args.anchor not in (None, "auto", "all"):
        options["anchor"] = responses.bundles({"anchor": args.anchor})["anchor"]
    if args.bundle:
        names = [name for name, _ in args.bundle]
        if twice := {name for name in names if names.count(name) > 1}:
            raise OptionError(f"The bundle {listing(sorted(twice))} is given twice. Rename one.")
        options["bundles"] = dict(args.bundle)
    return options | replication(args) | {"group": _one_or_all(args.group)}


def input_files(args: Namespace) -> dict[str, Path]:
    """Return the files that the command reads, by role."""
    files = {}
    for name, source in given(args, *(name for name in _FILES if name in args)).items():
        path = Path(source).expanduser()
        workbook = path.parent / path.name.partition("#")[0]
        # os.path takes a key of 300 letters for no file, where pathlib raises.
        if existing := next(filter(os.path.isfile, (path, workbook)), None):
            files[_FILES[name]] = existing
    return files


def _one_or_all(names: list[str] | None) -> Any:
    return names[0] if names and len(names) == 1 else names
