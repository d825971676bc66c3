"""The methods' names, and the reading of ``method=``."""

from collections import Counter
from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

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


def read_methods(method: Any) -> dict[str, Method]:
    """Label each method by its name, with its options if it is asked for more than once."""
    methods = [_method(one) for one in as_list(method)]
    if not methods:
        raise OptionError(f"method= is empty. Choose from {listing(NAMES)}.")
    uses = Counter(one.name for one in methods)
    return {one.name if uses[one.name] == 1 else _label(one): one for one in methods}


def refuse_unhonoured(method: Method, asked: list[str]) -> None:
    """Raise an `OptionError` if `method` would have to ignore one of the arguments `asked`."""
    for argument in asked:
        if argument not in method.honours:
            able = [name for name in NAMES if argument in _method(name).honours]
            remedy = f", or choose from {listing(able)}" if able else ""
            raise OptionError(
                f"Method {method.name!r} cannot take {argument}=. Leave it out{remedy}."
            )


def _method(method: Any) -> Method:
    if isinstance(method, Method):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    check_choice("method", method, NAMES)
    return resolve_name(f"eirm.differential.methods.{NAMES[method]}")()


def _label(method: Any) -> str:
    values = ((option, getattr(method, option.name)) for option in fields(method))
    changed = [f"{o.name}={value!r}" for o, value in values if repr(value) != repr(o.default)]
    return f"{method.name}({', '.join(changed)})" if changed else method.name
