"""List the public functions, classes and methods whose docstrings are incomplete.

    python .ci/docstrings.py                          # all of them
    python .ci/docstrings.py eirm.plots eirm.results  # those defined in or named under these

A function or method needs Parameters with one entry for each parameter, Returns unless it returns
None, and an example. A class needs an example, and Parameters if users call it, or Attributes if a
public call returns it. A default that an entry states must be the signature's. The keywords that a
``**`` parameter takes stand under Other Parameters.
"""

import ast
import enum
import inspect
import re
import sys
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "docs" / "site"))
from public_names import methods_of, public_names, result_classes


def parameters_of(value):
    if inspect.isclass(value) and issubclass(value, BaseException | enum.Enum):
        return {}
    parameters = inspect.signature(value).parameters
    return {name: parameters[name] for name in parameters if name != "self"}


def states_wrong_default(entry, parameter):
    stated = re.search(r"default[:= ]+(.+)$", entry.type)
    if stated is None or parameter.default is None:  # None may stand for a default found later
        return False
    try:
        return ast.literal_eval(stated[1]) != parameter.default
    except (ValueError, SyntaxError):  # a description, not a value
        return False


def parameter_problems(value, sections):
    parameters, described = parameters_of(value), set()
    takes_keywords = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    keywords = sections["Other Parameters"] if takes_keywords else []
    for entry in [*sections["Parameters"], *sections["Other Parameters"]]:
        name = entry.name.lstrip("\\*")
        if "," in name:
            yield f"one entry for several parameters ({name})"
            described.update(part.strip(" *") for part in name.split(","))
        elif name not in parameters and entry not in keywords:
            yield f"an entry for no parameter ({name})"
        elif name in described:
            yield f"two entries for {name}"
        elif not entry.desc:
            yield f"no description of {name}"
        elif name in parameters and states_wrong_default(entry, parameters[name]):
            yield f"a wrong default for {name}"
        described.add(name)
    if missing := [name for name in parameters if name not in described]:
        yield f"no entry for {', '.join(missing)}"


def problems(value, is_result=False):
    """Yield what the docstring of a function, method or class lacks."""
    try:
        sections = NumpyDocString(inspect.getdoc(value) or "")
    except ValueError as error:
        yield str(error).splitlines()[0]
        return
    if not is_result or sections["Parameters"]:
        yield from parameter_problems(value, sections)
    elif not sections["Attributes"]:
        yield "no Attributes"
    returns = inspect.isroutine(value) and value.__annotations__.get("return") not in (None, "None")
    if returns and not (sections["Returns"] or sections["Yields"]):
        yield "no Returns"
    if not any(line.lstrip().startswith(">>>") for line in sections["Examples"]):
        yield "no example"


def main(prefixes):
    callables = dict(public_names())
    for name, cls in public_names().items():
        if inspect.isclass(cls):
            callables.update({f"{name}.{key}": value for key, value in methods_of(cls).items()})
    chosen = {
        name: value
        for name, value in callables.items()
        if name.startswith(prefixes) or value.__module__.startswith(prefixes)
    }
    if not chosen:
        sys.exit(f"Nothing public is under {', '.join(prefixes)}.")
    incomplete = 0
    for name, value in sorted(chosen.items()):
        if lacking := list(problems(value, value in result_classes())):
            print(f"{name} ({value.__module__}): {'; '.join(lacking)}")
            incomplete += 1
    print(f"{len(chosen) - incomplete} of {len(chosen)} docstrings are complete.")
    sys.exit(incomplete > 0)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or ("eirm",))
