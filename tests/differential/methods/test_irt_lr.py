import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import eirm
from eirm.methods import IRTLR

GROUPS = {"group": "group", "reference": "reference"}
TWO_PL = IRTLR(model="2pl")

pytestmark = pytest.mark.filterwarnings("ignore:The anchor is in doubt")


@cache
def exam():
    return eirm.simulate(1500, 7, model="2pl", gap=-0.5, dif={"item2": -1.1}, seed=3)


def table(responses, method=TWO_PL, **options):
    options = GROUPS | {"anchor": "all"} | options
    return eirm.dif(responses, method=method, **options).table.set_index("item")


@cache
def usual_table(test=None, anchor="all"):
    return table(exam(), IRTLR(model="2pl", test=test), anchor=anchor)


def test_purification_finds_the_planted_item():
    result = pickle.loads(pickle.dumps(eirm.dif(exam(), **GROUPS, method="irt_lr")))
    row = result.table.set_index("item").loc["item2"]
    assert result.flagged == ["item2"]
    assert "item2" not in result.anchor
    assert (row.favors, row.b_size, row.df, row.delta_b) == ("reference", "large", 3, row.estimate)
    assert "Beta(5, 17)" in repr(result)


@pytest.mark.parametrize("test", ["ab", "a", "b"])
@pytest.mark.parametrize("item", ["item1", "item2"])
def test_a_row_is_the_comparison_of_two_fits(item, test):
    anchor = ("item1", "item3", "item4", "item5")
    others = {name: "ab" for name in exam().items if name not in [*anchor, item]}
    null = eirm.fit_irt(exam(), **GROUPS, free=others)
    free = eirm.fit_irt(exam(), **GROUPS, free=others | {item: test})
    row = usual_table(test, anchor).loc[item]
    expected = eirm.anova(null, free).tests[0]
    assert (row.statistic, row.df, row.pvalue) == pytest.approx(
        (expected.statistic, expected.df, expected.pvalue), abs=2e-4
    )
    differences = free.differences().loc["focal", item]
    assert list(row[differences.index]) == pytest.approx(list(differences), abs=1e-3, nan_ok=True)
    assert pd.isna(row.estimate) == (test == "a")


def test_an_item_that_differs_only_in_slope_leaves_the_anchor():
    frame = exam().to_wide()
    slope = np.where(frame.group == "focal", 0.5, 2.0)
    draws = np.random.default_rng(0).logistic(size=1500)
    frame["item8"] = (draws < slope * frame.ability).astype(int)
    result = eirm.dif(eirm.Responses.from_wide(frame, "item*"), **GROUPS, method=TWO_PL)
    row = result.table.iloc[-1]
    ability = frame.ability[frame.group == "focal"]
    gap = abs(stats.logistic.cdf(2 * ability) - stats.logistic.cdf(ability / 2)).mean()
    assert row.curve_gap == pytest.approx(gap, abs=0.05)
    assert "item8" not in result.anchor
    assert (row.grade, row.kind, row.unsigned_gap) == ("C", "crossing", row.curve_gap)
    assert result.table.kind[1] == "uniform"


def test_a_large_shift_of_a_steep_item_is_graded_though_b_moves_little():
    items = {"discrimination": [3.0, 1.3, 1.3, 1.3, 1.3], "easiness": np.linspace(0, 1, 5)}
    steep = eirm.simulate(4000, 5, model="3pl", dif={"item1": -0.8}, seed=2, **items)
    row = table(steep, "irt_lr", anchor=list(steep.items[1:])).loc["item1"]
    assert (row.kind, row.grade, row.favors) == ("uniform", "C", "reference")
    assert -0.638 < row.estimate < 0


def test_under_one_slope_the_shift_is_the_difference_in_b():
    rows = table(exam(), IRTLR(model="1pl"))
    assert list(rows.logit_shift) == pytest.approx(list(rows.estimate), abs=1e-8)


def test_swapping_groups_keeps_the_statistic_and_turns_the_sign():
    first, second = usual_table(), table(exam(), reference="focal")
    assert list(first.statistic) == pytest.approx(list(second.statistic), abs=1e-3)
    assert list(np.sign(first.estimate)) == list(-np.sign(second.estimate))


def test_each_focal_group_is_compared_with_the_reference_alone():
    three = eirm.simulate(1200, 5, model="2pl", groups=3, seed=1)
    together, alone = table(three), table(three, focal="focal2")
    assert list(together[together.focal == "focal2"].statistic) == list(alone.statistic)


def test_clusters_of_copies_do_not_double_the_evidence():
    frame = exam().to_wide().drop(columns=["item6", "item7"]).assign(source=np.arange(1500))
    once, twice = (
        table(
            eirm.Responses.from_wide(pd.concat([frame] * n, ignore_index=True), "item*"),
            cluster="source",
        )
        for n in (1, 2)
    )
    assert list(twice.pvalue) == pytest.approx(list(once.pvalue), abs=1e-3)
    assert list(twice.se) == pytest.approx(list(once.se), rel=1e-3)


@pytest.mark.parametrize("anchor", ["all", ["item1", "item3", "item4"]])
def test_items_without_a_finite_difference(anchor):
    frame = exam().to_wide()
    focal = frame.group == "focal"
    frame.loc[focal, "item5"], frame["item6"] = 1, 1
    frame.loc[focal, "item7"] = pd.NA
    rows = table(eirm.Responses.from_wide(frame, "item*"), anchor=anchor)
    assert list(rows.loc["item5", ["estimate", "favors"]]) == [np.inf, "focal"]
    assert rows.grade["item5"] == "C"
    assert list(rows.status[4:]) == [
        "one group all gave the same answer",
        "everyone gave the same answer",
        "not administered",
    ]


def test_clean_items_are_rejected_at_about_the_level():
    tables = [
        table(eirm.simulate(1500, 12, model="3pl", gap=-0.5, seed=seed), "irt_lr")
        for seed in range(4)
    ]
    rows = pd.concat(tables)
    assert (rows.statistic >= 0).all()
    assert (rows.pvalue < 0.05).mean() < 0.12
    assert stats.kstest(rows.pvalue, "uniform").pvalue > 0.01


def test_two_items_give_no_test():
    rows = table(exam().select(items=["item1", "item2"]))
    assert rows[["estimate", "statistic", "pvalue"]].isna().all(axis=None)
    assert "too few anchor items" in set(rows.status)


def test_an_item_that_nobody_knows_has_no_difference_in_b():
    frame = exam().to_wide()
    frame["item7"] = 1 - frame["item1"] * frame["item7"]
    row = table(eirm.Responses.from_wide(frame, "item*"), "irt_lr").loc["item7"]
    assert row[["estimate", "se", "delta_a", "b_size", "grade"]].isna().all()
    assert row.status == "no better than guessing in a group"


def test_an_item_that_a_marker_scored_is_tested_without_guessing():
    frame = exam().to_wide()[["item1", "item3", "item4", "item5", "group"]]
    key = dict.fromkeys(["item1", "item3", "item4"], "A")
    frame = frame.assign(**{item: np.where(frame[item] == 1, "A", "B") for item in key})
    keyed = eirm.Responses.from_wide(frame, "item*", key=key | {"item5": "scored"})
    fit, rows = eirm.fit_irt(keyed, "3pl"), table(keyed, "irt_lr")
    assert list(fit.items.loc["item5", ["c", "status"]]) == [0, "ok"]
    assert list(rows.df) == [3, 3, 3, 2]
    assert rows.status["item5"] == "ok"


def test_bad_options():
    with pytest.raises(eirm.OptionError, match="2PL parameter 'c'"):
        IRTLR(model="2pl", test="c")
    with pytest.raises(eirm.OptionError, match="3PL parameter"):
        IRTLR(test=True)
    with pytest.raises(eirm.DataError, match="0 and 1"):
        table(eirm.simulate(50, 3, model="pcm", seed=1))
