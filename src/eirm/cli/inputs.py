"""From a command's options to the library's data and arguments."""

import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from eirm.errors import OptionError, listing
from eirm.responses import Responses, read_responses, read_table

_FORMAT = ("sheet", "separator", "decimal", "encoding", "skip", "header", "layout")
_LONG = ("position", "response_properties")
_WIDE = ("pad",)
_RESPONSES = (
    *("items", "item", "response", "item_properties", "person_properties", "answers", "key"),
    *("key_row", "options", "form", "arranged", "max_score", "policy"),
    *("omitted", "not_reached", "multiple", "not_presented", *_LONG, *_WIDE),
)
_FILES = {
    "file": "responses",
    "key": "key",
    "item_properties": "item properties",
    "person_properties": "person properties",
}


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the options that the user gave, so that the defaults stay the library's."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def responses_from(args: Namespace) -> Responses:
    """Read a wide or long file of responses."""
    is_long = bool(given(args, "item", "response"))
    for name in given(args, *(_WIDE if is_long else _LONG)):
        shape = "wide file" if is_long else "long file, read with item= and response="
        raise OptionError(f"{name}= is for a {shape}.")
    options = given(args, *_FORMAT, *_RESPONSES)
    if args.policy:
        options["policy"] = {state.replace("-", "_"): how for state, how in args.policy}
    if args.options and args.options.isdecimal() and len(args.options) == 1:
        options["options"] = int(args.options)
    return read_responses(args.file, person=_one_or_all(args.person), **options)


def model_data(args: Namespace) -> dict[str, Any]:
    """Return `fit`'s data: the file as it stands if it holds the formula's response."""
    from eirm.formula import parse  # formulaic is slow to load, and only `fit` needs it

    formula = parse(args.formula)
    if not given(args, *_RESPONSES):
        words = re.findall(r"\w+", args.formula)
        table = read_table(args.file, expected=words, **given(args, *_FORMAT))
        if "response" not in formula.variables(["response"]).response or "response" in table:
            return {"data": table, "person": _one_or_all(args.person)}
    return {"data": responses_from(args)}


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
    return options | {"group": _one_or_all(args.group)}


def input_files(args: Namespace) -> dict[str, Path]:
    """Return the files that the command reads, by role."""
    files = {}
    for name, source in given(args, *_FILES).items():
        path = Path(source).expanduser()
        workbook = path.parent / path.name.partition("#")[0]
        # os.path takes a key of 300 letters for no file, where pathlib raises.
        if found := next(filter(os.path.isfile, (path, workbook)), None):
            files[_FILES[name]] = found
    return files


def _one_or_all(names: list[str] | None) -> Any:
    return names[0] if names and len(names) == 1 else names
