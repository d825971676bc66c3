"""Answer glmer's arguments with our spelling of them."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from eirm.errors import OptionError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SPELLINGS = {
    "nAGQ": "Write nagq=, as in nagq=1 for Laplace's approximation.",
    "weights": (
        "For numbers of trials write cbind(successes, failures) as the response. For sampling "
        "weights write person_weights='column'; unlike lme4's, they act outside the integral."
    ),
    "offset": "Put it in the formula, as in y ~ item + offset(log(time)) + (1|id).",
    "contrasts": "Put them in the formula, as in C(group, contr.sum) or relevel(group, 'F').",
    "subset": "Select the rows first, as in data[data['age'] > 12].",
    "control": "There are no optimizer settings; the result's `record` says how the fit ended.",
}


def explaining_lme4_arguments(
    function: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result]:
    """Make `function` raise an `OptionError`, with the remedy, for an argument of glmer's."""

    @wraps(function)
    def checked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        for name in options:
            if name in _SPELLINGS:
                raise OptionError(f"fit has no argument {name}=. {_SPELLINGS[name]}")
        return function(*arguments, **options)

    return checked
