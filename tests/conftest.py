import numpy as np
import pandas as pd
import pytest

import eirm


@pytest.fixture(scope="session")
def _verbal():
    return eirm.datasets.verbal_aggression()


@pytest.fixture
def verbal(_verbal):
    return _verbal.copy()


@pytest.fixture
def mixed():
    """60 persons by 8 items with gaps, and every kind of response and covariate."""
    rng = np.random.default_rng(5)
    person, item = np.divmod(np.arange(480), 8)
    ses, half = rng.normal(size=60), item % 2
    ability = rng.normal(size=(60, 2)) @ [[1.1, 0.6], [0, 0.9]]
    eta = ability[person, half] + 0.4 * ses[person] + np.linspace(-1, 1, 8)[item]
    frame = pd.DataFrame(
        {
            "id": person,
            "item": np.array(list("abcdefgh"))[item],
            "half": np.array(["odd", "even"])[half],
            "third": np.array(list("xyz"))[item % 3],
            "group": np.array(["F", "M"])[person % 2],
            "school": person // 2,
            "ses": ses[person],
            "time": rng.normal(size=480),
            "w": rng.integers(1, 4, 60)[person],
            "y": (eta + rng.logistic(size=480) > 0).astype(int),
            "count": rng.poisson(np.exp(eta / 2)),
            "hits": rng.binomial(3, 1 / (1 + np.exp(-eta))),
            "score": np.digitize(eta + rng.logistic(size=480), [-0.8, 0.8]),
        }
    )
    return frame[rng.random(480) > 0.1].reset_index(drop=True)
