"""What holds for all plots."""

import inspect
import io
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import pytest
from matplotlib import pyplot

import eirm
from eirm import plots

MATH = r"$\broken{$"


@pytest.fixture(scope="module")
def calls(exam, found, model):
    """For each plot: a result, options, and text of the user's that it must show."""
    groups = {"group": exam.person_properties["group"]}
    bundles = {MATH: exam.items[:3], "_b": exam.items[3:6]}
    bundled = eirm.dbf(exam, "group", reference="M", bundles=bundles, method="sibtest")
    single = found.only("mh")
    trend = eirm.difficulty_dif(single, replications=0)
    planned = eirm.power(n_persons=200, n_items=5, method="mh", replications=2, seed=1)
    by_item = eirm.fit("response ~ 1 + (1|item)", exam, nagq=1)
    ages = exam.to_wide().assign(age=lambda frame: [k % 3 for k in range(len(frame))])
    aged = eirm.Responses.from_wide(ages, list(exam.items))
    return {
        "abilities": (model, groups, "_$F$ (n = 1,200)"),
        "agreement": (found, {}, "favours _$F$"),
        "anchors": ({MATH: single, "_b": single}, {}, MATH),
        "coefficients": (model, {}, f"item[{MATH}]"),
        "dbf": (bundled, {}, MATH),
        "dif": (found, {"by": bundles}, MATH),
        "dif_along": (eirm.dif(aged, along="age"), {"items": MATH}, MATH),
        "difficulty_dif": (trend, {}, "favours _$F$"),
        "dtf": (eirm.dif(exam, "group", reference="M"), {}, "_$F$"),
        "information": (model, {"items": [MATH, "_a_b"]}, "_a_b"),
        "item_curves": (found, {"item": MATH}, f"Proportion right on {MATH}"),
        "lltm": (model, {"rasch": model}, "LLTM difficulty"),
        "marginal_means": (model, {"term": "item", "by": "group"}, MATH),
        "residuals": (model, {}, "Quantile residual"),
        "power": (planned, {}, "without (false flags)"),
        "ranef": (by_item, {}, MATH),
        "scree": (eirm.scree(exam, replications=20), {}, "1 above chance"),
        "wright_map": (model, {}, MATH),
    }


@pytest.mark.parametrize("name", plots.__all__)
def test_draws_text_as_typed_and_leaves_the_settings(name, calls, ax):
    result, options, text = calls[name]
    before = dict.copy(mpl.rcParams)
    assert getattr(plots, name)(result, ax, **options) is ax
    assert dict.copy(mpl.rcParams) == before
    svg = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    written = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
    assert any(text in (element.text or "") for element in written)


@pytest.mark.parametrize("name", plots.__all__)
def test_refuses_another_kind_of_result(name, exam, ax):
    with pytest.raises(eirm.OptionError, match="takes the result of eirm"):
        getattr(plots, name)(exam, ax)
    assert not ax.has_data()


def test_refuses_an_option_in_the_place_of_the_axes(found):
    with pytest.raises(eirm.OptionError, match="one matplotlib Axes"):
        plots.dif(found, "mh")


def test_pyplot_is_not_loaded_for_given_axes(found, ax, monkeypatch):
    with monkeypatch.context() as patch:
        # Importing pyplot in any way now raises an error.
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        patch.delattr(mpl, "pyplot")
        plots.dif(found, ax)
    ours = [module for name, module in sys.modules.items() if name.startswith("eirm")]
    imported = {inspect.getmodule(value) for module in ours for value in vars(module).values()}
    assert pyplot not in imported


def test_without_axes_a_pyplot_figure_is_opened(found):
    assert plots.dif(found).figure is pyplot.gcf()
    pyplot.close()


def test_a_title_stays_clear_of_the_legend(found, ax):
    title = plots.dif(found, ax).set_title("A title that is wide enough to meet the legend")
    ax.figure.savefig(io.BytesIO())
    assert title.get_window_extent().y0 >= ax.get_legend().get_window_extent().y1
