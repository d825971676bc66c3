"""The methods' names, and the reading of ``method=``."""

from collections import Counter
from dataclasses import fields
from pkgutil import resolve_name

from eirm.differential.interface import Method
from eirm.differential.study import as_list
from eirm.errors import OptionError, check_choice, listing

# Each is imported when asked for, so that a Mantel-Haenszel test loads no estimator.
NAMES = {
    "eirm": "explanatory:EIRM",
    "sibtest": "observed.sibtest:SIBTEST",
    "crossing_sibtest": "observed.sibtest:CrossingSIBTEST",
    "mh": "observed.mantel_haenszel:MH",
    "std": "observed.standardization:STD",
    "logistic": "observed.logistic:Logistic",
    "irt_lr": "irt_lr:IRTLR",
}


def read_methods(method: object) -> dict[str, Method]:
    """Label each method by its name, with its options if it is asked for more than once."""
    methods = [_method(one) for one in as_list(method)]
    if not methods:
        raise OptionError(f"method= is empty. Choose from {listing(NAMES)}.")
    uses = Counter(one.name for one in methods)
    return {one.name if uses[one.name] == 1 else _label(one): one for one in methods}


def refuse_unsupported(method: Method, features: list[str]) -> None:
    """Raise an `OptionError` unless all the `features` are in `Method.supports`."""
    for feature in features:
        if feature in method.supports:
            continue
        if feature == "pooled":
            argument, remedy = "reference='pooled'", "Name a reference group"
        elif feature == "along":
            argument, remedy = "along=", "Cut the covariate into groups"
        else:
            argument, remedy = f"{feature}=", "Leave it out"
        if able := [name for name in NAMES if feature in _method(name).supports]:
            remedy += f", or choose from {listing(able)}"
        raise OptionError(f"Method {method.name!r} cannot take {argument}. {remedy}.")


def _method(method: object) -> Method:
    if isinstance(method, Method):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    check_choice("method", method, NAMES)
    return resolve_name(f"eirm.differential.methods.{NAMES[str(method)]}")()


def _label(method: Method) -> str:
    changed = []
    for option in fields(method):  # type: ignore[arg-type]
        value = getattr(method, option.name)
        if repr(value) != repr(option.default):
            changed.append(f"{option.name}={value!r}")
    return f"{method.name}({', '.join(changed)})" if changed else method.name
