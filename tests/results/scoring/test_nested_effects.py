"""The errors of difficulties that sum nested item effects."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    person, item = np.divmod(np.arange(200 * 24), 24)
    bundle, form = item // 4, item % 4
    eta = sum(
        rng.normal(0, sd, own.max() + 1)[own]
        for own, sd in ((person, 1), (item, 0.6), (bundle, 0.8), (form, 0.7))
    )
    y = (eta + rng.logistic(size=len(eta)) > 0).astype(int)
    return pd.DataFrame({"y": y, "id": person, "item": item, "bundle": bundle, "form": form})


@pytest.mark.parametrize("factors", [["item", "bundle"], ["item", "bundle", "form"]])
def test_errors_match_the_inverse_of_the_whole_information(frame, factors):
    """The intercept and all effects get one dense matrix, with the SDs taken as known."""
    terms = " + ".join(f"(1|{name})" for name in factors)
    model = eirm.fit(f"y ~ 1 + (1|id) + {terms}", frame, item="item")
    blocks = [pd.get_dummies(frame[name]).to_numpy(float) for name in ("id", *factors)]
    sds = [abs(model.fitted.variances[name].factor.item()) for name in ("id", *factors)]
    prior = np.repeat([0, *np.power(sds, -2.0)], [1, *(block.shape[1] for block in blocks)])
    x, p = np.column_stack([np.ones(len(frame)), *blocks]), model.predict().to_numpy()
    covariance = np.linalg.inv(x.T * (p * (1 - p)) @ x + np.diag(prior))
    of_items = x[:24].copy()
    of_items[:, 1:201] = 0
    expected = np.sqrt(np.diag(of_items @ covariance @ of_items.T))
    assert_allclose(model.difficulties()["se"], expected, rtol=0.01)


def test_a_saved_model_keeps_them_and_opens_without_them(frame, tmp_path):
    model, path = eirm.fit("y ~ 1 + (1|id) + (1|bundle/item)", frame), tmp_path / "model.json"
    model.save(path)
    assert model.difficulties()["se"].notna().all()
    pd.testing.assert_frame_equal(eirm.load(path).difficulties(), model.difficulties())
    document = json.loads(path.read_text())
    del document["sample"]["item_grid"]["joint_effects"]
    path.write_text(json.dumps(document))
    table = eirm.load(path).difficulties()
    assert table["se"].isna().all()
    assert "nested grouping factors" in table.attrs["note"]
