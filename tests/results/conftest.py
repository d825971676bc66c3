import json
from functools import cache
from pathlib import Path

import pytest
from reference.glmm import records

import eirm


@pytest.fixture(scope="session")
def from_r():
    """What tests/reference/margins/make.R wrote."""
    return json.loads((Path(records.FOLDER).parent / "margins/expected.json").read_text())


@pytest.fixture(scope="session")
def laplace():
    """Fit a model once, to the verbal aggression data or the reference school data."""

    @cache
    def fit(formula, data="verbal", **options):
        return eirm.fit(formula, records.data(data), nagq=1, **options)

    return fit
