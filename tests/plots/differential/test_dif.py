from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure

import eirm
from eirm import plots
from eirm.differential.results.sizes import with_cuts
from eirm.plots.differential import grading


def marks(ax, marker=None):
    """Return the (x, y) of the marks, or of those of one shape, from left to right."""
    lines = [line for line in ax.lines if line.get_linestyle() == "None"]
    points = [line.get_xydata() for line in lines if marker in (None, line.get_marker())]
    return np.array(sorted(map(tuple, np.vstack(points))))


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def names(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_marks_and_intervals_are_the_tables(found, ax):
    table = found.only("mh").table
    plots.dif(found, ax, method="mh")
    assert marks(ax)[:, 1] == pytest.approx(table["estimate"].to_numpy())
    assert marks(ax, "D")[:, 0].tolist() == np.flatnonzero(table["grade"] == "C").tolist() == [3]
    lines = [s for c in ax.collections if hasattr(c, "get_segments") for s in c.get_segments()]
    ends = np.array(sorted(lines, key=lambda s: s[0, 0]))[:, :, 1]
    assert ends == pytest.approx(table[["ci_low", "ci_high"]].to_numpy())


@pytest.mark.parametrize(("method", "cuts"), [("mh", (0.426, 0.638)), ("sibtest", (0.05, 0.10))])
def test_bands_lie_at_the_published_cuts(found, ax, method, cuts):
    plots.dif(found, ax, method=method)
    heights = ax.collections[2].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx(cuts, abs=5e-4)


@pytest.mark.parametrize("method", ["eirm", "mh", "sibtest", "std"])
@pytest.mark.parametrize("model", ["rasch", "pcm"])
@pytest.mark.parametrize("bundled", [False, True])
def test_bands_agree_with_grades_where_all_is_significant(method, model, bundled):
    shifts = np.r_[np.zeros(8), np.linspace(-1.1, 1.1, 16)]
    exam = eirm.simulate(20_000, 24, model=model, dif=shifts, bundles=12, seed=2)
    options = {"reference": "reference", "method": method, "anchor": exam.items[:8]}
    options |= {"bundles": "bundle"} if bundled else {}
    result = (eirm.dbf if bundled else eirm.dif)(exam, "group", **options)
    table = with_cuts(result, result.table).dropna(subset="b")
    size = table["estimate"].abs()
    by_band = np.where(size >= table["c"], "C", np.where(size >= table["b"], "B", "A"))
    assert by_band.tolist() == table["grade"].tolist()
    graded_otherwise = method == "mh" and (bundled or model == "pcm")
    assert set(by_band) == (set() if graded_otherwise else {"A", "B", "C"})


@pytest.mark.parametrize("method", ["sibtest", "std"])
def test_a_bundle_in_booklets_is_worth_what_persons_met(method):
    exam = eirm.simulate(2000, 24, booklets=3, bundles=["a", "b", "c", "d"] * 6, seed=1)
    options = {"reference": "reference", "method": method, "anchor": "all"}
    result = eirm.dbf(exam, "group", bundles="bundle", **options)
    # A booklet holds four of a bundle's six items.
    assert with_cuts(result, result.table)["b"].tolist() == pytest.approx([4 * 0.05] * 4)


def test_methods_with_different_units_share_the_scale_of_grades(found):
    table = with_cuts(found, found.table.iloc[[0, 1, 2, -3, -2, -1]])
    table["estimate"] = [1 / 2.35, -1.5 / 2.35, np.inf, 0.025, 0.05, -0.15]
    scaled, unit = grading.on_one_scale(found, table)
    assert unit is None
    assert scaled["estimate"].tolist() == pytest.approx([1, -2, np.inf, 0.5, 1, -3])


def test_a_method_that_cannot_share_the_axis_is_named(ax):
    exam = eirm.simulate(600, 6, model="pcm", seed=1)
    plots.dif(eirm.dif(exam, "group", reference="reference", method=["mh", "std"]), ax)
    assert legend(ax)[-1] == "in other units, not shown: std"


def test_infinite_and_missing_estimates_are_shown_as_such(awkward, ax):
    plots.dif(awkward, ax, method="mh")
    assert marks(ax, "^")[:, 0].tolist() == [4]
    assert marks(ax, "x")[:, 0].tolist() == [5]
    assert legend(ax)[-2:] == ["plus infinity", "no estimate"]
    assert ax.get_ylim()[0] < marks(ax, "x")[0, 1] < awkward.table["estimate"].min()


def test_each_focal_group_has_its_own_shape(ax):
    exam = eirm.simulate(900, 5, groups=3, seed=1)
    plots.dif(eirm.dif(exam, "group", reference="reference", method="mh"), ax)
    assert legend(ax)[:2] == ["focal1", "focal2"]
    assert len(marks(ax, "o")) == len(marks(ax, "s")) == 5


@pytest.mark.parametrize("inches", [4, 14])
def test_names_of_200_items_never_overlap_and_keep_the_flagged(inches):
    exam = eirm.simulate(2000, 200, dif=dict.fromkeys(range(100, 104), -1.5), seed=1)
    ax = Figure(figsize=(inches, 4), dpi=72).subplots()
    plots.dif(eirm.dif(exam, "group", reference="reference", method="mh"), ax)
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 3 * inches
    assert all(left.x1 <= right.x0 for left, right in pairwise(boxes))
    assert {"item101", "item102", "item103", "item104"} <= set(names(ax))


def test_long_names_that_differ_in_the_middle_stay_apart(ax):
    items = [f"reading_comprehension_passage_{k}_first_open_question" for k in range(6)]
    exam = eirm.simulate(600, 6, seed=1)
    frame = exam.to_wide().rename(columns=dict(zip(exam.items, items, strict=True)))
    responses = eirm.Responses.from_wide(frame, items)
    plots.dif(eirm.dif(responses, "group", reference="reference", method="mh"), ax)
    assert len(set(names(ax))) == 6
    assert max(map(len, names(ax))) < 30


def test_order_and_bundles(exam, found, ax):
    means = exam.to_wide().query("group == 'M'")[list(exam.items[2:])].mean()
    first, rest = list(exam.items[8:]), list(exam.items[2:8])
    plots.dif(found, ax, order="difficulty", by={"x": first, "y": rest})
    expected = [item for part in (first, rest) for item in (-means[part]).sort_values().index]
    assert names(ax)[:10] == expected
    assert "(in no bundle)" in [text.get_text().replace("\n", " ") for text in ax.texts]


def test_bundles_are_drawn_by_dbf_alone(exam, found, ax):
    result = eirm.dbf(exam, "group", reference="M", bundles="bundle", method="sibtest")
    plots.dbf(result, ax)
    assert marks(ax)[:, 0] == pytest.approx(np.sort(result.table["estimate"]))
    with pytest.raises(eirm.OptionError, match=r"with plots\.dbf"):
        plots.dif(result, ax)
    with pytest.raises(eirm.OptionError, match=r"with plots\.dif"):
        plots.dbf(found, ax)


@pytest.mark.parametrize("options", [{"method": "std"}, {"focal": "M"}, {"order": "x"}])
def test_unknown_choices_are_listed(found, ax, options):
    with pytest.raises(eirm.OptionError, match="Choose from"):
        plots.dif(found, ax, **options)


def test_agreement_pairs_the_methods(found, ax):
    plots.agreement(found, ax, methods=["sibtest", "mh"])
    wide = found.table.pivot(index="item", columns="method", values="estimate")
    assert marks(ax) == pytest.approx(wide[["sibtest", "mh"]].sort_values("sibtest").to_numpy())
    assert [text.get_text() for text in ax.texts] == found.flagged
    with pytest.raises(eirm.OptionError, match="needs two methods"):
        plots.agreement(found.only("mh"), ax)


def test_agreement_names_what_it_cannot_place(awkward, ax):
    plots.agreement(awkward, ax)
    assert "'item05', 'item06'" in ax.texts[-1].get_text().replace("\n", " ")


def test_one_item_anchors_count_what_dif_would_flag(exam, ax):
    plots.anchors(eirm.dif(exam, "group", reference="M"), ax)
    heights = sum(np.array([bar.get_height() for bar in bars]) for bars in ax.containers)
    counts = dict(zip(names(ax), heights, strict=True))
    for item in ("item04", "item07"):
        assert counts[item] == len(eirm.dif(exam, "group", reference="M", anchor=[item]).flagged)
    assert counts["item04"] == 11


def test_trend_draws_the_points_line_and_band(found, ax):
    trend = eirm.difficulty_dif(found.only("mh"), replications=40, null_model="1pl", seed=1)
    plots.difficulty_dif(trend, ax)
    points = trend.items[["difficulty", "dif"]].sort_values("difficulty").to_numpy()
    assert marks(ax) == pytest.approx(points)
    assert np.polyfit(*ax.lines[1].get_data(), 1) == pytest.approx(np.polyfit(*points.T, 1))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == trend.band["null_high"].max()


def test_power_shows_both_rates(ax):
    options = {"n_items": 8, "dif": {0: -1.0}, "method": "mh", "replications": 4, "seed": 1}
    planned = eirm.power(n_persons=[200, 2000], **options)
    drawn = [bars.lines[0].get_xydata() for bars in plots.power(planned, ax).containers]
    for points, rate in zip(drawn, ["power", "false_flag_rate"], strict=True):
        assert points == pytest.approx(planned.table[["n_persons", rate]].to_numpy())
