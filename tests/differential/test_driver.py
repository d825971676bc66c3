"""What the driver does for every method: groups, anchors, bundles, multiplicity, the result."""

import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.multitest import multipletests

import eirm
from eirm.differential.interface import Analysis, Findings, JointTests, Method, Statistics
from eirm.methods import MH

ITEMS = [f"q{k}" for k in range(1, 13)]
COLUMNS = [
    "method", "item", "focal", "estimate", "se", "ci_low", "ci_high", "statistic", "df", "pvalue",
    "pvalue_adj", "grade", "favors", "status",
]  # fmt: skip

dif = partial(eirm.dif, group="focal", reference=0, method="mh")
dbf = partial(eirm.dbf, group="focal", reference=0, method="mh")


def wide(frame):
    return eirm.Responses.from_wide(frame, items=ITEMS)


def test_table_layout(observed_exam):
    table = dif(observed_exam, method=["mh", "sibtest"]).table
    assert list(table.columns[:14]) == COLUMNS
    assert table.item.tolist() == ITEMS * 2
    assert_allclose(table.ci_high, table.estimate + stats.norm.isf(0.025) * table.se)
    assert table.favors.tolist() == (table.estimate > 0).astype(int).tolist()
    assert table.d_dif.isna().tolist() == table.beta_uni.notna().tolist()


def test_wide_and_long_agree(observed_exam):
    long = eirm.Responses.from_long(observed_exam.to_long(["person", "item", "response", "focal"]))
    assert_frame_equal(dif(long).table, dif(observed_exam).table)


def test_some_items_are_rows_of_the_full_table(observed_exam):
    full = dif(observed_exam, method=["mh", "std"]).table
    some = dif(observed_exam, method=["mh", "std"], items=["q7", "q2"]).table
    assert_frame_equal(some, full[full.item.isin(["q2", "q7"])].reset_index(drop=True))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("bh", "fdr_bh"), ("holm", "holm"), ("bonferroni", "bonferroni")]
)
def test_adjustment_matches_statsmodels_and_skips_missing_tests(exam_frame, ours, theirs):
    table = dif(wide(exam_frame.assign(q3=1)), adjust=ours).table
    tested = table.dropna(subset="pvalue")
    assert len(tested) == 11
    assert_allclose(tested.pvalue_adj, multipletests(tested.pvalue, method=theirs)[1])


def test_each_focal_group_is_compared_with_the_reference_alone(exam_frame):
    exam_frame["focal"] = np.where(exam_frame.focal, exam_frame.booklet, 0)
    both, one = dif(wide(exam_frame)), dif(wide(exam_frame), focal=2)
    assert both.table.focal.tolist() == [1, 2] * 12
    assert_allclose(both.table.estimate[1::2], one.table.estimate)
    assert both.anchors["mh", 2] == one.anchor
    assert one.left_out == {"in another group": 300}


def test_crossed_groups(observed_exam):
    result = dif(observed_exam, group=["focal", "booklet"], reference=(0, 1))
    assert (result.reference, result.focal) == ("0:1", ["0:2", "1:1", "1:2"])
    one = dif(observed_exam, group=["focal", "booklet"], reference="0:1", focal=(1, 2))
    assert one.focal == ["1:2"]


def test_persons_who_cannot_count_are_left_out_and_counted(exam_frame):
    frame = exam_frame.astype({"focal": float, "school": float})
    frame.loc[:4, "focal"] = frame.loc[3:7, "school"] = np.nan
    frame.loc[8, "weight"] = 0
    options = {"cluster": "school", "person_weights": "weight"}
    result = dif(wide(frame), reference="0", **options)
    assert result.left_out == {"no group": 5, "no school": 3, "weight zero": 1}
    assert "5 (no group)" in repr(result)
    assert_allclose(result.table.se, dif(wide(exam_frame.iloc[9:]), **options).table.se)


def test_an_item_that_one_group_never_saw(exam_frame):
    exam_frame["q3"] = exam_frame.q3.where(exam_frame.focal == 0)
    result = dif(wide(exam_frame), method=["mh", "sibtest", "std", "logistic"])
    rows = result.table.query("item == 'q3'")
    assert (rows.status == "not administered").all()
    assert rows[["estimate", "pvalue", "grade", "favors"]].isna().all(axis=None)
    assert "q3" not in result.anchor
    others = eirm.Responses.from_wide(exam_frame, items=[q for q in ITEMS if q != "q3"])
    rest = result.only("mh").table.query("item != 'q3'")
    assert_allclose(rest.estimate, dif(others).table.estimate)


def test_purification_drops_the_first_stage_flags(observed_exam):
    first, purified = dif(observed_exam, anchor="all"), dif(observed_exam, method=MH(purify="B"))
    assert "q2" in first.flagged
    assert purified.anchor == [q for q in ITEMS if q not in first.flagged]
    assert purified.trace.excluded.tolist() == [[], first.flagged]
    assert first.trace.empty
    assert_frame_equal(purified.table, dif(observed_exam, anchor=purified.anchor).table)
    assert_frame_equal(first.table, dif(observed_exam, stages=1).table)
    large = first.table.query("grade == 'C'").item.tolist()
    assert dif(observed_exam, method=MH(purify="C")).anchor == [q for q in ITEMS if q not in large]


def test_more_stages_end_at_an_anchor_free_of_flags():
    exam = eirm.simulate(3000, 30, dif=dict.fromkeys(range(9), -0.6), seed=2)
    result = dif(exam, group="group", reference="reference", method=MH(purify="B"), stages=10)
    assert 2 < len(result.trace) < 10
    assert not set(result.anchor) & set(result.flagged)


def test_anchor_in_doubt_when_half_the_items_are_flagged():
    exam = eirm.simulate(3000, 12, dif=dict.fromkeys(range(6), -2.0), seed=1)
    with pytest.warns(eirm.EirmWarning, match="anchor is in doubt"):
        result = dif(exam, group="group", reference="reference", method=MH(purify="B"))
    with pytest.warns(eirm.EirmWarning, match="6 of 12 items"):
        dif(exam, group="group", reference="reference")
    assert "The anchor is in doubt" in repr(result)
    assert len(result.anchor) == 4
    assert not dif(exam, group="group", reference="reference", anchor=exam.items[6:]).doubts


def test_bundles_say_what_they_are_compared_with(observed_exam):
    bundles = {"a": ITEMS[:4], "b": ITEMS[2:6], "whole": ITEMS}
    table = dbf(observed_exam, bundles=bundles, anchor="all").table
    assert table.compared_with[:2].tolist() == ["all 8 other items"] * 2
    assert table.n_items.tolist() == [4, 4, 12]
    assert table.status[2] == "holds the whole anchor"
    purified = dbf(observed_exam, bundles=bundles)
    assert purified.anchor == dif(observed_exam).anchor
    outside = len(set(purified.anchor) - set(bundles["b"]))
    assert purified.table.compared_with[1] == f"{outside} anchor items outside it"


def test_two_bundles_that_split_the_test_are_one_contrast(observed_exam):
    result = dbf(observed_exam, bundles={"a": ITEMS[:6], "b": ITEMS[6:]}, adjust="bonferroni")
    assert result.table.compared_with.tolist() == ["bundle b", "bundle a"]
    assert_allclose(result.table.pvalue_adj, result.table.pvalue.max())
    assert_allclose(result.table.smd[0], -result.table.smd[1])
    assert "one contrast" in repr(result)


def test_agreement(observed_exam):
    result = dif(observed_exam, method=["mh", "sibtest"])
    a, b = (result.only(method).table for method in result.methods)
    row = result.agreement().iloc[0]
    assert_allclose(row.pearson, stats.pearsonr(a.estimate, b.estimate).statistic)
    assert_allclose(row.spearman, stats.spearmanr(a.estimate, b.estimate).statistic)
    assert_allclose(row.kappa, cohens_kappa(pd.crosstab(a.grade > "A", b.grade > "A")).kappa)
    assert row.same_sign == (a.favors == b.favors).mean()
    assert row.same_grade == (a.grade == b.grade).mean()
    assert_allclose(result.side_by_side()["sibtest", "estimate"], b.estimate)
    with pytest.raises(eirm.OptionError, match="two methods"):
        result.only("mh").agreement()


def test_a_method_twice_is_labelled_by_its_options(observed_exam):
    assert dif(observed_exam, method=[MH, MH(purify="C")]).methods == ["mh", "mh(purify='C')"]


def test_consequences(observed_exam, exam_frame):
    found = dif(observed_exam, person_weights="weight").consequences(cut=6, items=["q2", "q6"])
    full, short = exam_frame[ITEMS].sum(axis=1), exam_frame[ITEMS].drop(columns=["q2", "q6"])
    totals = exam_frame.groupby("focal").weight.sum()

    def means(values):
        return (values * exam_frame.weight).groupby(exam_frame.focal).sum() / totals

    assert_allclose(found["mean"], means(full / 12))
    assert_allclose(found.mean_after, means(short.mean(axis=1)))
    assert_allclose(found.pass_rate, means(full >= 6))
    assert_allclose(found.pass_rate_after, means(short.sum(axis=1) >= 5))
    assert_allclose(found.pass_rate_equated @ totals, found.pass_rate @ totals)
    assert found.pass_rate_equated[1] > found.pass_rate[1]
    assert found.gap[1] < found.gap_after[1] < 0


def test_a_cut_in_points_needs_the_same_items_for_all(exam_frame):
    exam_frame["q1"] = exam_frame.q1.where(exam_frame.booklet == 1)
    result = dif(wide(exam_frame))
    passed = (exam_frame[ITEMS].mean(axis=1) >= 0.5).groupby(exam_frame.focal).mean()
    assert_allclose(result.consequences(0.5).pass_rate, passed)
    with pytest.raises(eirm.OptionError, match="as a share"):
        result.consequences(6)


def test_rerun_without_the_flagged_items(observed_exam):
    result = dif(observed_exam, adjust="holm")
    shorter = observed_exam.select(items=[q for q in ITEMS if q not in result.flagged])
    assert_frame_equal(result.without().table, dif(shorter, adjust="holm").table)


def test_result_pickles_and_escapes_labels(exam_frame):
    exam_frame["focal"] = exam_frame.focal.map({0: "a", 1: "<b>x</b>"})
    result = dif(wide(exam_frame), reference="a", method=["mh", "std"])
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "<b>" not in result._repr_html_() + result.only("mh")._repr_html_()
    with pytest.raises(AttributeError, match='method="eirm"'):
        _ = result.omnibus


class Counting(Analysis):
    """Estimates the size of the anchor, and suspects the first item."""

    def starting_anchor(self, candidates):
        return candidates & (np.arange(12) < 5)

    def statistics(self, studied, anchor):
        size = anchor.sum(axis=1, keepdims=True) * np.ones(12)
        joint = JointTests(size[0], size[0], np.full(12, 0.001))
        return Statistics(
            size, size, size, 1, 1 / size, np.zeros_like(size, int), joint=lambda: joint
        )

    def suspects(self, statistics):
        return np.arange(12) == 0

    def findings(self, studied, anchor, statistics):
        return Findings(("A note.",))


@dataclass(frozen=True)
class Custom(Method):
    name = title = "custom"

    def prepare(self, study):
        return Counting()


def test_a_method_of_ones_own(observed_exam):
    result = dif(observed_exam, method=Custom(), adjust="bonferroni")
    assert result.trace.n_anchor.tolist() == [5, 11]
    assert result.table.estimate[0] == 11
    assert_allclose(result.joint.pvalue_adj, 0.012)
    assert "A note." in repr(result)
    single = dif(observed_exam, method=Custom(), anchor=["q4"]).table
    assert single.status.tolist() == ["ok"] * 3 + ["is the anchor"] + ["ok"] * 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "M"}, "Unknown reference group 'M'. Choose from 0, 1"),
        ({"focal": 0}, "both reference and focal"),
        ({"focal": [7]}, "Unknown focal group 7"),
        ({"group": "focl"}, "'focal'"),
        ({"method": "sibtst"}, "Did you mean 'sibtest'"),
        ({"method": []}, "method= is empty"),
        ({"anchor": "none"}, "Unknown anchor 'none'"),
        ({"anchor": ["q1", "q99"]}, "Unknown item 'q99'"),
        ({"anchor": []}, "names no item"),
        ({"anchor": ["q1"], "matching_score": "external"}, "one of the two"),
        ({"anchor": "all", "stages": 3}, "stages="),
        ({"adjust": "sidak"}, "Unknown adjustment"),
        ({"alpha": 5}, "alpha"),
        ({"cluster": "class"}, "Unknown person property 'class'"),
        ({"cluster": "focal"}, "a single 'focal'"),
    ],
)
def test_bad_arguments_are_named(observed_exam, options, message):
    with pytest.raises(eirm.EirmError, match=message):
        dif(observed_exam, **options)


def test_bad_data_are_named(exam_frame):
    with pytest.raises(eirm.DataError, match="from_wide"):
        dif(exam_frame)
    with pytest.raises(eirm.DataError, match="needs two groups"):
        dif(wide(exam_frame.assign(focal=0)))
    with pytest.raises(eirm.TooLargeError, match="1,600 groups"):
        dif(wide(exam_frame.assign(focal=[f"g{k}" for k in range(1600)])), reference="g0")
