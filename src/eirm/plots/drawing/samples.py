"""The persons behind a plot: their model, groups and scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.differential import DIFResult
from eirm.errors import OptionError, check_choice
from eirm.inference.measurement import Measurement
from eirm.plots.drawing.canvas import expect
from eirm.results.result import GLMMResult

MOST_GROUPS = 42


def measurement(result: GLMMResult, wanted: str = "eirm.fit or eirm.fit_irt") -> Measurement:
    """Return a fitted model's item curves."""
    expect(result, GLMMResult, wanted)
    return result.measurement()


def read_groups(
    group: str | pd.Series | None, persons: pd.Index, properties: pd.DataFrame
) -> tuple[pd.Index, Ints]:
    """Return the labels in `group`, and each person's position among them or -1.

    `group` is a Series, or a column of `properties`, which has a row for each of `persons`.
    """
    if isinstance(group, str):
        check_choice("person property", group, properties.columns)
        group = properties[group].set_axis(persons)
    if not isinstance(group, pd.Series):
        raise OptionError(
            "group= takes the name of a person property, or a Series indexed by person such as "
            'long.set_index("id")["gender"].'
        )
    pairs = pd.DataFrame({"person": group.index.astype(str), "group": group.array})
    pairs = pairs.drop_duplicates().set_index("person")["group"]
    if not pairs.index.is_unique:
        person = pairs.index[pairs.index.duplicated()][0]
        raise OptionError(f"group= gives person {person!r} more than one group.")
    codes, labels = pd.factorize(pairs.reindex(persons.astype(str)), sort=True)
    if not len(labels):
        raise OptionError("group= gives none of the persons a group.")
    return pd.Index(labels), codes


def check_groups(labels: Sequence[object]) -> None:
    """Refuse more groups than have a look of their own."""
    if len(labels) > MOST_GROUPS:
        raise OptionError(
            f"{len(labels):,} groups cannot be told apart in one plot; the most is {MOST_GROUPS}."
        )


def own_groups(result: DIFResult, group: str | pd.Series | None) -> tuple[pd.Index, Ints]:
    """Return the groups that a DIF analysis compared, unless `group` gives others."""
    study = result.study
    if group is None and study.pooled and not study.sizes[0]:
        return study.groups[1:], study.group - 1
    if group is None:
        return study.groups, study.group
    return read_groups(group, study.responses.persons, study.responses.person_properties)


def or_ones(weights: Floats | None, n: int) -> Floats:
    """Return sampling weights, or ones if there are none."""
    return np.ones(n) if weights is None else weights


def model_groups(fitted: Measurement, group: str | pd.Series | None) -> tuple[pd.Index, Ints]:
    """Return the groups that a model tells apart, unless `group` gives others."""
    return (
        (fitted.groups, fitted.group)
        if group is None
        else read_groups(group, fitted.persons, fitted.properties)
    )


def estimates(model: GLMMResult, method: str, dimension: str | None) -> pd.DataFrame:
    """Return the abilities, with a column for each dimension or for the one that is asked for."""
    values = model.abilities(method)["ability"]
    if isinstance(values, pd.Series):
        if dimension is not None:
            raise OptionError("The model has one ability a person, so leave dimension= out.")
        values = values.to_frame("")
    elif dimension is not None:
        check_choice("dimension", dimension, values.columns)
        values = values[[dimension]]
    if not np.isfinite(values).any(axis=None):
        raise OptionError("The model gives no person a finite ability.")
    return values
