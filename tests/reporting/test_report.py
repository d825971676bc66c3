import pickle
import re
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.reporting import checks, export
from eirm.reporting.privacy import protect

HOSTILE = ["<script>alert(1)</script>", "=1+1", '"><img src=x>', "$a_b$ {{7*7}} 数"]
ITEMS = [*HOSTILE, *(f"Q{k}" for k in range(5, 13))]


class Page(HTMLParser):
    """The tags, addresses and text of a page, with the text inside its images."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text, self.images = set(), [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]
        if tag == "img":
            self.images.append(ElementTree.fromstring(unquote(dict(attrs)["src"].split(",", 1)[1])))

    def handle_data(self, data):
        self.text += data


def frame_of(n=3000, n_items=12, **settings):
    exam = eirm.simulate(n, n_items, groups={"M": 0.5, "F": 0.5}, seed=3, **settings)
    frame = pd.DataFrame(exam.scores, columns=ITEMS[:n_items], dtype=float)
    ids = [f"secret{k}" for k in range(n)]
    return frame.assign(id=ids, name=ids, sex=np.asarray(exam.groups("group"), dtype=object))


def read(frame):
    return eirm.Responses.from_wide(frame, [c for c in ITEMS if c in frame], person="id")


def sample_of(frame, **options):
    options = {"person_weights": None, "cluster": None, "min_cell": 10} | options
    return protect(read(frame), "sex", "M", None, **options)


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
    bundles = {"<b>first</b>": ITEMS[:1] + ITEMS[2:4], "last": ITEMS[-3:]}
    return eirm.report(
        read(messy), "sex", reference="M", bundles=bundles, cut=6, title="<i>Exam</i>",
        inputs={"responses": source}, path=source.with_name("report.html"),
    )  # fmt: skip


def test_the_verdict_comes_first_and_names_the_planted_items(report):
    assert sorted(report.flagged) == HOSTILE[:2]
    assert report.headline == "2 of the 12 items need review."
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
    drawn = {text for image in page.images for text in image.itertext()}
    assert {"=1+1", HOSTILE[3]} <= drawn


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
        bundles={"<b>first</b>": ITEMS[:1] + ITEMS[2:4], "last": ITEMS[-3:]},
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


def test_guessing_and_a_gap_flag_nothing_where_the_rasch_model_does():
    exam = eirm.simulate(12000, 30, model="3pl", gap=-1, seed=1)
    report = eirm.report(exam, "group", reference="reference")
    rasch = report.tables["item_statistics"].query("method == 'eirm'")
    assert rasch["grade"].isin(["B", "C"]).any()
    assert report.headline == "None of the 30 items is flagged for review."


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
    assert report.findings[0].startswith("1 item favours g = 1 over g = 2.")
    direct = eirm.dif(
        responses, "g", reference=1, method="mh", person_weights="w", cluster="school"
    )
    ours = report.tables["item_statistics"].query("method == 'mh'")
    np.testing.assert_allclose(ours[["estimate", "se"]], direct.table[["estimate", "se"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "report.pdf"}, "must end in"),
        ({"min_cell": 0}, "whole number"),
        ({"min_cell": 5000}, "hides such small cells"),
        ({"bundles": "content"}, "item property"),
        ({"anchor": ["none"]}, "Unknown item"),
        ({"cut": 99}, "cut must be"),
        ({"inputs": {"key": "none.csv"}}, "Cannot read"),
    ],
)
def test_bad_options_are_refused(frame, options, message):
    with pytest.raises(eirm.EirmError, match=message):
        eirm.report(read(frame), "sex", reference="M", **options)
