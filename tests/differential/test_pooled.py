"""Many groups, each against all the others, and columns that are no groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import eirm
from eirm.plots.drawing.samples import own_groups

OBSERVED = ["mh", "std", "sibtest", "crossing_sibtest", "logistic"]


def grouped(exam, labels):
    return eirm.Responses.from_wide(exam.scores, person_properties=pd.DataFrame({"g": labels}))


@pytest.fixture(scope="module")
def exam():
    return eirm.simulate(
        2400, 12, groups=3, dif={2: [0, -1.0]}, booklets=3, bundles=3, schools=40, seed=1
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "school"}])
def test_each_group_is_compared_as_if_the_rest_were_one_group(exam, options):
    pooled = eirm.dif(exam, "group", reference="pooled", method=OBSERVED, **options)
    assert pooled.focal == exam.groups("group").categories.tolist()
    for label in pooled.focal[::2]:
        two = exam.with_properties(pd.DataFrame({"own": exam.groups("group") == label}))
        expected = eirm.dif(two, "own", reference=False, method=OBSERVED, **options).table
        rows = pooled.table[pooled.table.focal == label].reset_index(drop=True)
        same = expected.columns.drop(["focal", "favors", "pvalue_adj"])
        assert_frame_equal(rows[same], expected[same])


def test_groups_outside_focal_stay_in_the_pool(exam):
    everyone = eirm.dbf(exam, "group", reference="pooled", bundles="bundle", method="mh")
    label = everyone.focal[2]
    one = eirm.dbf(exam, "group", reference="pooled", focal=label, bundles="bundle", method="mh")
    assert one.left_out == {}
    assert_allclose(one.table.estimate, everyone.table.estimate[2::3])
    assert "all the other persons" in repr(one)
    assert one.consequences(0.5).n.tolist() == [2400, everyone.study.sizes[3]]
    pair = everyone.study.against_rest(2)
    assert not pair.pooled
    assert pair.sizes.tolist() == one.study.sizes.tolist()


def test_two_hundred_groups():
    responses = grouped(eirm.simulate(8000, 8, seed=1), np.arange(8000) % 200)
    table = eirm.dif(responses, "g", reference="pooled", method="mh", anchor="all").table
    assert table.focal.tolist() == list(range(200)) * 8
    assert (table.status == "ok").mean() > 0.95
    assert 0.02 < (table.pvalue < 0.05).mean() < 0.06


def test_a_group_that_is_called_pooled_is_an_ordinary_reference():
    responses = grouped(eirm.simulate(600, 8, seed=1), ["pooled", "a", "b"] * 200)
    assert eirm.dif(responses, "g", reference="pooled", method="mh").focal == ["a", "b"]


def test_a_method_that_cannot_pool_says_which_can(exam):
    with pytest.raises(eirm.OptionError, match=r"reference='pooled'.*'mh'"):
        eirm.dif(exam, "group", reference="pooled", method="irt_lr")


@pytest.mark.parametrize(
    ("values", "reference"),
    [(np.arange(1200) % 30, 0), (np.arange(1200) / 7, 0), (np.arange(1200) % 30 / 7, "pooled")],
)
def test_a_measurement_is_no_group(values, reference):
    with pytest.raises(eirm.OptionError, match="along='g'"):
        eirm.dif(grouped(eirm.simulate(1200, 8, seed=1), values), "g", reference=reference)


def test_numbers_can_be_declared_to_be_groups():
    exam, codes = eirm.simulate(1200, 8, seed=1), np.arange(1200) % 30
    options = {"reference": 0, "method": "mh", "anchor": "all"}
    listed = eirm.dif(grouped(exam, codes), "g", focal=range(1, 30), **options)
    assert listed.focal == eirm.dif(grouped(exam, pd.Categorical(codes)), "g", **options).focal
    with pytest.raises(eirm.OptionError, match="add focal='all'"):
        eirm.dif(grouped(exam, codes), "g", **options)
    for word in "all", ["all"]:  # the command line gives a list
        assert listed.focal == eirm.dif(grouped(exam, codes), "g", focal=word, **options).focal
    named = grouped(exam, np.array(["none", "some", "all"])[codes % 3])
    assert eirm.dif(named, "g", reference="none", focal="all", method="mh").focal == ["all"]


def test_plots_show_the_groups_and_the_report_asks_for_a_reference(exam):
    result = eirm.dif(exam, "group", reference="pooled", method="mh")
    labels, codes = own_groups(result, None)
    assert labels[codes].tolist() == exam.groups("group").tolist()
    with pytest.raises(eirm.OptionError, match="named reference"):
        eirm.report(exam, "group", reference="pooled")


def test_the_pool_does_not_count_towards_the_limit_on_groups_times_items(monkeypatch, exam):
    limit = "eirm.differential.methods.explanatory.models.MOST_CELLS"
    monkeypatch.setattr(limit, 3 * 12)
    assert len(eirm.dif(exam, "group", reference="pooled").focal) == 3
    monkeypatch.setattr(limit, 3 * 12 - 1)
    with pytest.raises(eirm.TooLargeError, match="3 groups by 12 items"):
        eirm.dif(exam, "group", reference="pooled")
