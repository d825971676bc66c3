import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html.parser import HTMLParser
from urllib.parse import unquote

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from threadpoolctl import threadpool_info

import eirm
from eirm.differential.study import build_study
from eirm.reporting import checks, export
from eirm.reporting.amounts import describe_flags
from eirm.reporting.comparison import PanelResult
from eirm.reporting.privacy import protect
from eirm.reporting.wording import TEST

HOSTILE = ["<script>alert(1)</script>", "=1+1", '"><img src=x>', "$a_b$ {{7*7}} 数"]
ITEMS = [*HOSTILE, *(f"Q{k}" for k in range(5, 13))]


class Page(HTMLParser):
    """The tags, ids, addresses and text of a page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.ids, self.addresses, self.text = set(), [], [], ""
        self.feed(re.sub(r"<style>.*</style>", "", html, flags=re.DOTALL))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.ids += [value for name, value in attrs if name == "id"]
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def section(report, name):
    return Page(re.search(f'<section[^>]* id="{name}">.*?</section>', report.html, re.DOTALL)[0])


def frame_of(n=3000, n_items=12, **settings):
    exam = eirm.simulate(n, n_items, groups={"M": 0.5, "F": 0.5}, seed=3, **settings)
    frame = pd.DataFrame(exam.scores, columns=ITEMS[:n_items], dtype=float)
    ids = [f"secret{k}" for k in range(n)]
    return frame.assign(id=ids, name=ids, sex=np.asarray(exam.groups("group"), dtype=object))


def read(frame):
    return eirm.Responses.from_wide(frame, [c for c in ITEMS if c in frame], person="id")


def sample_of(frame, min_cell=10):
    responses = read(frame)
    return protect(responses, build_study(responses, "sex", "M"), None, {}, min_cell)


@pytest.fixture(scope="module")
def frame():
    return frame_of(dif={"item01": -1.3, "item02": 1.3})


@pytest.fixture(scope="module")
def messy(frame):
    """The same candidates, with seven of a rare group, three of none, and two with no answers."""
    extra = frame.iloc[:12].assign(id=[f"secret-{k}" for k in range(12)])
    extra = extra.assign(sex=["rare"] * 7 + [None] * 3 + ["F"] * 2)
    extra.iloc[10:, :12] = np.nan
    return pd.concat([extra, frame], ignore_index=True)


@pytest.fixture(scope="module")
def report(messy, tmp_path_factory):
    source = tmp_path_factory.mktemp("inputs") / "secret1.csv"
    source.write_text("abc")
    bundles = {"<b>first</b>": ITEMS[:1] + ITEMS[2:3], "last": ITEMS[-3:]}
    return eirm.report(
        read(messy), "sex", reference="M", bundles=bundles, cut=6, title="<i>Exam</i>",
        inputs={"responses": source}, path=source.with_name("report.html"),
    )  # fmt: skip


def test_the_verdict_comes_first_and_names_the_planted_items(report):
    assert sorted(report.flagged) == HOSTILE[:2]
    assert report.headline == "2 of the 12 items and 1 of the 2 bundles need review."
    assert f"1 item favours M over F. Large: {HOSTILE[0]}." in report.findings
    assert f"1 item favours F over M. Large: {HOSTILE[1]}." in report.findings
    text = Page(report.html).text
    parts = [report.headline, "does not prove bias", "Who was left out", "Checks on the test"]
    parts += ["Every item (DIF)", "(DBF)", "were dropped", "Flagged item 2", "Settings and inputs"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert pickle.loads(pickle.dumps(report)).html == report.html


def test_each_flagged_item_has_a_page_with_its_direction(report):
    pages = [Page(part).text for part in report.html.split('<section class="item"')[1:]]
    assert len(pages) == 2
    for item, page in zip(report.flagged, pages, strict=True):
        assert item in page
        assert f"the group {'M' if item == HOSTILE[0] else 'F'} did better" in page


def test_text_stays_text_and_nothing_is_fetched(report):
    page = Page(report.html)
    assert not page.tags & {"script", "i", "b", "iframe", "object"}
    assert all(name in page.text for name in [*HOSTILE, "<i>Exam</i>", "<b>first</b>"])
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert not re.search(r"url\((?!%23)|@import", report.html)


def test_no_id_path_or_small_group_is_anywhere(report, tmp_path):
    export(report.tables, tmp_path / "tables.csv")
    everything = unquote(report.html) + (tmp_path / "tables.csv").read_text("utf-8") + str(report)
    assert "secret" not in everything + str(pickle.dumps(report))
    assert not re.search(r"\brare\b", everything)
    assert "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" in report.html


def test_small_counts_are_hidden_and_cannot_be_had_by_subtraction(report, messy):
    assert report.tables["left_out"]["candidates"].tolist() == ["fewer than 10"] * 3
    assert all(re.fullmatch(r"about [\d,]+0", n) for n in report.tables["groups"]["candidates"])
    fewer = eirm.report(
        read(messy.drop(index=[0, 1, 2, 7, 10])), "sex", reference="M", cut=6, title="<i>Exam</i>",
        bundles={"<b>first</b>": ITEMS[:1] + ITEMS[2:3], "last": ITEMS[-3:]},
    )  # fmt: skip
    assert fewer.html == re.sub(r"<tr>.*responses file.*\n", "", report.html)


def test_responses_of_a_thin_cell_are_set_aside(frame):
    frame = frame.copy()
    frame.loc[frame.index[frame["sex"] == "F"][9:], "Q12"] = np.nan
    sample = sample_of(frame)
    women = np.asarray(sample.responses.groups("group") == "F")
    assert (sample.responses.scores[women, -1] == -1).all()
    assert (sample.responses.scores[~women] >= 0).all()
    assert sample.responses.items[sample.thinned].tolist() == ["Q12"]
    assert not sample_of(frame, min_cell=9).thinned.any()
    assert sample.count(1234) == 1234


def test_pass_rates_are_hidden_when_few_pass():
    frame = frame_of(300, dif={"item01": -3})
    assert (frame.query("sex == 'F'")[ITEMS].sum(axis=1) == 12).sum() < 10
    rates = eirm.report(read(frame), "sex", reference="M", cut=12).tables["consequences"]
    assert set(rates.query("group == 'F'").filter(like="pass_rate").to_numpy().flat) == {"hidden"}


def test_consequences_are_those_of_the_raw_scores(report, frame):
    table = report.tables["consequences"].set_index("group").loc[["F", "M"]]
    after = frame[ITEMS[2:]].mean(axis=1).groupby(frame["sex"]).mean()
    passing = (frame[ITEMS].sum(axis=1) >= 6).groupby(frame["sex"]).mean()
    np.testing.assert_allclose(table["mean_after"], after, atol=0.005)
    np.testing.assert_allclose(table["pass_rate"], passing, atol=0.005)


def test_guessing_and_a_gap_flag_nothing():
    exam = eirm.simulate(12000, 30, model="3pl", gap=-1, seed=1)
    report = eirm.report(exam, "group", reference="reference")
    assert report.headline == "None of the 30 items is flagged for review."
    settings = report.tables["settings"].set_index("setting")["value"]
    assert settings["Item response model"].startswith("3PL: ")


def test_what_cannot_be_done_is_said_and_stops_nothing(monkeypatch):
    def refuse(*arguments):
        raise eirm.TooLargeError("Past the limit.")

    monkeypatch.setattr(eirm.methods.EIRM, "prepare", refuse)
    monkeypatch.setattr(checks, "cfa", refuse)
    report = eirm.report(read(frame_of(200)), "sex", reference="M")
    answers = report.tables["checks"].set_index("question")
    assert answers.loc["Does one ability explain the answers?"].tolist() == [
        "Not checked",
        "Past the limit.",
    ]
    assert any(text.endswith("was not used. Past the limit.") for text in report.cautions)
    assert any("Fewer than 200" in text for text in report.cautions)
    assert "mh" in set(report.tables["item_statistics"]["method"])


def test_polytomous_booklets_with_weights_clusters_and_coded_groups():
    exam = eirm.simulate(2400, 8, model="pcm", dif={"item1": -1.5}, seed=1)
    scores = np.where(np.arange(2400)[:, None] % 4 + 4 == np.arange(8), -1, exam.scores)
    persons = {"g": np.where(exam.groups("group") == "focal", 2 + np.arange(2400) % 2, 1)}
    persons |= {"w": 1 + np.arange(2400) % 3, "school": np.arange(2400) // 20}
    responses = eirm.Responses.from_wide(scores, person_properties=pd.DataFrame(persons))
    report = eirm.report(responses, "g", reference=1, person_weights="w", cluster="school")
    assert report.flagged == ["item1"]
    assert "1 item leads g = 1 to agree more than g = 2. Large: item1." in report.findings
    options = {"reference": 1, "person_weights": "w", "cluster": "school"}
    default = eirm.dif(responses, "g", **options)
    ours = report.tables["item_statistics"].set_index(["method", "focal"]).sort_index()
    for focal in (2, 3):
        anchor = default.anchors["eirm", focal]
        direct = eirm.dif(responses, "g", focal=focal, method="mh", anchor=anchor, **options)
        np.testing.assert_allclose(ours.loc[("mh", f"g = {focal}"), "se"], direct.table["se"])
    assert "pass rates and the comparisons of items use the sampling weights" in report.html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "report.pdf"}, "must end in"),
        ({"min_cell": 0}, "whole number"),
        ({"min_cell": 5000}, "hides such small cells"),
        ({"bundles": "content"}, "item property"),
        ({"anchor": ["none"]}, "Unknown item"),
        ({"labels": {"W": "women"}}, "Unknown group in labels= 'W'"),
        ({"labels": {"F": "M"}}, "two groups the name"),
        ({"labels": ["men", "women"]}, "maps each group"),
        ({"method": "mhh"}, "Did you mean 'mh'"),
        ({"method": "logistic", "bundles": {"a": ITEMS[-2:]}}, "cannot take bundles"),
        ({"cut": 99}, "cut must be"),
        ({"inputs": {"key": "none.csv"}}, "Cannot read"),
    ],
)
def test_bad_options_are_refused(frame, options, message):
    with pytest.raises(eirm.EirmError, match=message):
        eirm.report(read(frame), "sex", reference="M", **options)


def test_the_verdict_links_to_every_page_and_each_page_back_and_onward(report):
    page = Page(report.html)
    assert len(set(page.ids)) == len(page.ids)
    assert {link[1:] for link in page.addresses if link.startswith("#")} <= set(page.ids)
    ids = ["item-1", "item-2", "bundle-1"]
    assert section(report, "verdict").addresses[:3] == [f"#{name}" for name in ids]
    assert section(report, "item-2").addresses[:3] == ["#verdict", "#item-1", "#bundle-1"]
    assert report.flagged_bundles == ["<b>first</b>"]
    assert all(item in section(report, "bundle-1").text for item in (ITEMS[0], ITEMS[2]))


def test_a_large_difference_never_reads_as_less_than_a_moderate_one():
    # The large ones are on very easy items, where they cost few points.
    easiness = np.r_[3.0, 3.0, 0, 0, np.linspace(-1, 1, 12)]
    shifts = np.r_[-1.0, 1.0, -0.55, 0.55, np.zeros(12)]
    exam = eirm.simulate(20_000, 16, easiness=easiness, dif=shifts, seed=1)
    table = eirm.report(exam, "group", reference="reference").tables["flagged"]
    amounts = table["amount"].str.extract(r"up to (\d+)")[0].astype(int)
    assert table["grade"].tolist() == ["C", "C", "B", "B"]
    assert amounts.is_monotonic_decreasing
    assert amounts[3] == pytest.approx(100 * (expit(0.275) - expit(-0.275)), abs=3)


def test_an_agency_gets_the_grades_of_its_own_method():
    exam = eirm.simulate(700, 40, dif={0: -1.2}, seed=2)
    report = eirm.report(exam, "group", reference="reference", method=["mh"])
    direct = eirm.dif(exam, "group", reference="reference", method="mh")
    assert report.tables["items"]["grade"].tolist() == direct.table["grade"].tolist()
    assert (direct.table.query("grade != 'A'")["pvalue_adj"] > 0.05).any()
    assert set(report.tables["item_statistics"]["method"]) == {"mh"}


def test_arbitrary_groups_flag_nothing_although_single_grades_do():
    persons = pd.DataFrame({"g": np.arange(2400) % 12})
    scores = eirm.simulate(2400, 15, seed=4).scores
    responses = eirm.Responses.from_wide(scores, person_properties=persons)
    report = eirm.report(responses, "g", reference=0)
    assert (report.tables["item_statistics"].query("method == 'eirm'")["grade"] == "B").any()
    assert report.flagged == []


def test_a_questionnaire_with_named_groups():
    exam = eirm.simulate(1500, 8, model="pcm", dif={"item1": 1.0}, seed=1)
    persons = pd.DataFrame({"female": 1.0 * (exam.groups("group") == "focal")})
    responses = eirm.Responses.from_wide(exam.scores, person_properties=persons)
    report = eirm.report(responses, "female", reference=0, labels={0: "boys", 1: "girls"})
    assert report.findings == ["1 item leads girls to agree more than boys. Large: item1."]
    assert not re.search(
        "did better|candidate|right answer|favours|female =",
        section(report, "verdict").text + section(report, "who").text,
    )
    assert "the group girls agree more on this item" in section(report, "item-1").text
    essays = eirm.report(responses, "female", reference=0, questionnaire=False)
    assert essays.findings == ["1 item favours female = 1 over female = 0. Large: item1."]


def test_a_doubtful_anchor_is_told_without_words_for_programmers():
    exam = eirm.simulate(3000, 10, dif=np.repeat([-0.6, 0.6], 5), seed=1)
    report = eirm.report(exam, "group", reference="reference")
    assert "which items are the fair ones" in report.cautions[0]
    assert not re.search(r"\w=|eirm\.|\bNone\b(?! of)|False|\bnan\b", Page(report.html).text)


def test_persons_whom_a_method_could_not_match_are_counted():
    exam = eirm.simulate(600, 10, gap=-2.5, seed=1)
    report = eirm.report(exam, "group", reference="reference", method="mh", anchor="all")
    total, group = exam.scores.sum(axis=1), np.asarray(exam.groups("group"))
    shared = set(total[group == "focal"]) & set(total[group == "reference"])
    unmatched = int((~np.isin(total, list(shared))).sum())
    assert report.tables["unmatched"].to_numpy().tolist() == [["Mantel-Haenszel", unmatched]]
    assert "No candidate was left out" not in report.html


def test_reports_in_threads_are_equal_and_change_no_setting():
    exam = eirm.simulate(600, 8, schools=8, dif={0: -1.5}, seed=1)

    def make(cluster):
        return eirm.report(exam, "group", reference="reference", cluster=cluster).html

    clusters = [None, "school"] * 2
    in_turn = [make(cluster) for cluster in clusters[:2]] * 2
    assert ["clusters, so" in html for html in in_turn] == [False, True] * 2
    before = list(warnings.filters), matplotlib.rcParams.copy(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(make, clusters)) == in_turn
    assert (warnings.filters, matplotlib.rcParams.copy(), threadpool_info()) == before


def test_numbered_groups_with_a_blank_print_as_whole_numbers(frame):
    responses = read(frame.assign(sex=frame["sex"].map({"M": 0, "F": 1}).mask(frame.index == 0)))
    printed = str(eirm.dif(responses, "sex", reference=0, method="mh"))
    assert "Reference: 0 (" in printed
    assert {line.split()[-1] for line in printed.splitlines() if line.startswith("Q")} == {"0", "1"}


def test_crossing_curves_favour_neither_group(frame):
    result = eirm.dif(read(frame), "sex", reference="M", method="mh")
    table = result.table.assign(kind="crossing", unsigned_gap=0.123)
    panel = PanelResult(replace(result, table=table), {}, own_rule=False)
    flag = describe_flags(panel, TEST)[0]
    assert flag.favors == "each group in turn"
    assert flag.amount == "the curves cross, and lie 12 points in 100 apart on average"


@pytest.mark.parametrize(
    ("columns", "amount"),
    [
        ({"kind": "nonuniform", "unsigned_gap": 0.11}, "the curves differ in shape, and lie 11 "),
        ({"logit_shift": -np.log(9)}, "up to 50 more right answers in 100"),
    ],
)
def test_a_small_estimate_with_a_large_grade_is_described_by_what_graded_it(frame, columns, amount):
    result = eirm.dif(read(frame), "sex", reference="M", method="mh")
    table = result.table.assign(estimate=-0.3, grade="C", **columns)
    panel = PanelResult(replace(result, table=table), {}, own_rule=True)
    assert describe_flags(panel, TEST)[0].amount.startswith(amount)


def test_each_grade_stands_beside_the_number_that_earned_it():
    frame = frame_of(1500, bundles=3, bundle_dif={"bundle3": -0.55})
    frame[ITEMS[0]] += frame.pop(ITEMS[1])
    bundles = {"last": ITEMS[8:]}
    report = eirm.report(read(frame), "sex", reference="M", bundles=bundles, anchor=ITEMS[2:8])
    own = eirm.dbf(
        read(frame), "sex", reference="M", bundles=bundles, anchor=ITEMS[2:8], method="mh"
    )
    effect = own.table["smd_effect_size"].item()
    shown = report.tables["bundle_statistics"].set_index("method").loc["mh"]
    assert shown["smd_effect_size"] == pytest.approx(effect)
    text = section(report, "bundle-1").text
    assert f"\u2212{-effect:.2f}" in text
    assert "B from 0.17, C from 0.25" in text
    assert "B from 0.20, C from 0.40" in text  # SIBTEST, on four points
    assert "Mantel-Haenszel (standard deviations)" in text
    assert section(report, "items").text.count(" SD") == 1


def test_a_big_but_unsure_difference_is_not_called_negligible():
    report = eirm.report(read(frame_of(120)), "sex", reference="M", method="mh")
    table = report.tables["item_statistics"]
    unsure = (table["grade"] == "A") & (table["estimate"].abs() >= 1 / 2.35)
    assert report.html.count("<td>uncertain</td>") == unsure.sum() > 0


def test_a_size_that_rests_on_a_prior_is_not_given_as_an_amount():
    frame = frame_of(1000)
    frame.loc[frame["sex"] == "F", "Q5"] = 1
    method = eirm.methods.EIRM(model="3pl")
    flagged = eirm.report(read(frame), "sex", reference="M", method=method).tables["flagged"]
    assert "all gave the same answer" in flagged.set_index("name").loc["Q5", "amount"]
