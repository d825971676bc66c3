"""The public names of eirm, for the site's reference and for the check of the docstrings.

A name is public if ``docs/api.md`` lists it, if ``eirm.__all__`` has it, or if it is a class that
a public function or method returns. A method that only other parts of eirm call says so with
Sphinx's mark, a line ``:meta private:`` in its docstring.
"""

import inspect
import pkgutil
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import eirm

API_PAGE = Path(__file__).resolve().parent.parent / "api.md"
ENTRY = re.compile(r"^- `(eirm\.[\w.*]+)`.*\n", re.MULTILINE)


def expand(entry):
    """Return the names that an entry stands for: ``eirm.plots.*`` is all that the module offers."""
    if not entry.endswith(".*"):
        return [entry]
    module = entry.removesuffix(".*")
    return [f"{module}.{name}" for name in import_module(module).__all__]


def methods_of(cls):
    """Return the public methods that eirm defines for a class, the inherited ones included."""
    methods = {}
    for name, member in inspect.getmembers(cls, inspect.isroutine):
        is_ours = str(getattr(member, "__module__", "")).startswith("eirm")
        is_internal = name.startswith("_") or ":meta private:" in (inspect.getdoc(member) or "")
        if is_ours and not is_internal and callable(member):
            methods[name] = member
    return methods


@cache
def classes_by_name():
    classes = {}
    for info in pkgutil.walk_packages(eirm.__path__, "eirm."):
        if not info.name.endswith("__main__"):
            for name, cls in inspect.getmembers(import_module(info.name), inspect.isclass):
                if cls.__module__ == info.name and not name.startswith("_"):
                    classes[name] = cls
    return classes


def classes_returned(value):
    """Return the classes of eirm that a function, or any method of a class, returns."""
    functions = methods_of(value).values() if inspect.isclass(value) else [value]
    # Annotations are read as text, since some of their names are imported for type checkers only.
    annotations = " ".join(str(inspect.signature(f).return_annotation) for f in functions)
    classes = classes_by_name()
    return [classes[word] for word in re.findall(r"\w+", annotations) if word in classes]


def import_paths(value):
    """Return the paths by which the packages above an object offer it, shortest first."""
    parts, name = value.__module__.split("."), value.__name__
    modules = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    return [f"{m}.{name}" for m in modules if name in getattr(import_module(m), "__all__", ())]


@cache
def listed_names():
    entries = ENTRY.findall(API_PAGE.read_text(encoding="utf-8"))
    return [name for entry in entries for name in expand(entry)]


@cache
def public_names():
    """Return each public function and class under its one documented name."""
    names = {}
    for name in [*listed_names(), *expand("eirm.*")]:
        value = pkgutil.resolve_name(name)
        if callable(value):
            names.setdefault(value, name)
    waiting = list(names)
    while waiting:
        for cls in classes_returned(waiting.pop()):
            if cls not in names:
                paths = import_paths(cls) or [f"{cls.__module__}.{cls.__name__}"]
                names[cls] = paths[0]
                waiting.append(cls)
    return {name: value for value, name in names.items()}


@cache
def result_classes():
    """Return the classes that users get from a call, and so do not make themselves."""
    return {cls for value in public_names().values() for cls in classes_returned(value)}
