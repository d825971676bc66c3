"""DIF under replicate weights, against analyses that are repeated for each replicate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm
from eirm import Replicates
from eirm.cli import main

ZONES = 12
ITEMS = [f"q{k}" for k in range(8)]
JACKKNIFE = Replicates.jackknife("zone", "half")


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(5)
    school = np.arange(4800) % (2 * ZONES)
    girl = rng.integers(2, size=len(school))
    # Schools differ in DIF, which errors that ignore them would miss.
    eta = rng.normal(size=(len(school), 1)) + np.linspace(-1, 1, len(ITEMS))
    eta += girl[:, None] * rng.normal(scale=0.4, size=(2 * ZONES, len(ITEMS)))[school]
    frame = pd.DataFrame((eta + rng.logistic(size=eta.shape) > 0) * 1, columns=ITEMS)
    frame = frame.assign(girl=girl, zone=school // 2, half=school % 2)
    frame["w"] = rng.uniform(10, 30, len(frame))
    for zone in range(ZONES):
        frame[f"rw{zone}"] = frame["w"] * np.where(frame["zone"] == zone, 2 * frame["half"], 1)
    return frame


def table(frame, method, weights="w", **options):
    responses = eirm.Responses.from_wide(frame, items=ITEMS)
    test = eirm.dbf if "bundles" in options else eirm.dif
    options |= {"method": method, "anchor": ITEMS[2:], "person_weights": weights}
    return test(responses, "girl", reference=0, **options).table


@pytest.mark.parametrize(
    ("method", "options", "tolerance"),
    [
        (eirm.methods.EIRM(), {}, 0.003),
        ("mh", {}, 0.03),
        ("std", {}, 0.03),
        ("logistic", {}, 0.03),
        ("sibtest", {}, 0.03),
        (eirm.methods.SIBTEST(correction="two_segment"), {}, 0.03),
        ("mh", {"bundles": {"first": ITEMS[:2]}}, 0.03),
    ],
)
def test_errors_are_those_of_repeating_the_analysis(frame, method, options, tolerance):
    whole = table(frame, method, replicates=JACKKNIFE, **options)
    again = [table(frame, method, f"rw{z}", **options)["estimate"] for z in range(ZONES)]
    expected = np.sqrt(np.square(again - whole["estimate"].to_numpy()).sum(axis=0))
    assert_allclose(whole["se"], expected, rtol=tolerance)
    columns = table(frame, method, replicates=Replicates("rw*", method="jk2"), **options)
    assert_allclose(columns["se"], whole["se"], rtol=1e-5)


def test_the_likelihood_ratio_method_allows_for_the_clusters(frame):
    method = eirm.methods.IRTLR(model="2pl")
    frame = frame.assign(school=2 * frame["zone"] + frame["half"])
    jackknife = table(frame, method, replicates=Replicates.jackknife("school"))
    assert_allclose(jackknife["se"], table(frame, method, cluster="school")["se"], rtol=0.02)


def test_a_group_in_one_cluster_is_refused(frame):
    frame = frame.assign(girl=((frame["zone"] == 0) & (frame["half"] == 1)) * 1)
    with pytest.raises(eirm.DataError, match="single cluster"):
        table(frame, "mh", replicates=JACKKNIFE)


def test_the_report_uses_them(frame):
    responses = eirm.Responses.from_wide(frame, items=ITEMS)
    options = {"reference": 0, "method": "mh", "person_weights": "w"}
    replicates = Replicates("rw*", method="jk2")
    page = eirm.report(responses, "girl", anchor=ITEMS[2:], replicates=replicates, **options)
    assert "paired jackknife from rw*" in page.html
    expected = table(frame, "mh", replicates=JACKKNIFE)
    assert_allclose(page.tables["item_statistics"]["se"], expected["se"], rtol=1e-6)


@pytest.mark.parametrize(
    "options", ["--zone zone --half half", "--replicates rw* --replicate-method jk2"]
)
def test_the_command_line_uses_them(frame, tmp_path, capsys, options):
    path, output = tmp_path / "survey.csv", tmp_path / "table.csv"
    frame.to_csv(path, index=False)
    shared = [str(path), "--items", "q*", "--weights", "w", *options.split()]
    anchor = ["--anchor", "q2:q7", "--method", "mh", "--output", str(output)]
    assert main(["dif", *shared, "--group", "girl", "--reference", "0", *anchor]) == 0
    expected = table(frame, "mh", replicates=JACKKNIFE)
    assert_allclose(pd.read_csv(output)["se"], expected["se"], rtol=1e-4)
    assert main(["fit", str(path), "response ~ 0 + item + (1|person)", *shared[1:]]) == 0
    assert "Errors: paired jackknife, 12 replicates" in capsys.readouterr().out
