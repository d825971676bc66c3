"""Power studies against theory, plain loops and the models that they copy."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import eirm
from eirm.differential.overall import overall_flags, overall_methods
from eirm.methods import MH
from eirm.planning.exams import read_exam

SMALL = {"n_items": 10, "dif": {0: -1.0}, "method": "mh", "replications": 4, "seed": 1}


def test_rejections_follow_the_normal_approximation():
    # With no spread of ability, the test compares two proportions: 0.5 and expit(0.4).
    design = {"n_items": 40, "easiness": 0, "sd": 0, "dif": dict.fromkeys(range(10), 0.4)}
    anchor = [f"item{k}" for k in range(11, 41)]
    found = eirm.power(
        n_persons=600, method=MH(continuity=False), anchor=anchor, replications=40, seed=1, **design
    ).table.iloc[0]
    p = special.expit(0.4)
    # Matching on 31 items, the studied one among them, takes up a 31st of the information.
    z = (p - 0.5) / np.sqrt((0.25 + p * (1 - p)) / 300) * np.sqrt(30 / 31)
    assert abs(found.rejection_power - stats.norm.cdf(z - 1.96)) < 3 * found.rejection_power_se
    assert abs(found.false_rejection_rate - 0.05) < 3 * found.false_rejection_rate_se < 0.025


def test_rates_are_those_of_a_plain_loop():
    exams = []

    def draw(n, rng):
        exams.append(eirm.simulate(n, 12, dif={0: -0.7, 1: 0.7}, seed=rng))
        return exams[-1]

    found = eirm.power(draw, n_persons=400, method=["overall", "mh"], replications=6, seed=1)
    results = [
        eirm.dif(exam, "group", reference="reference", method=overall_methods())
        for exam in exams[1:]
    ]
    tables = {"mh": [r.only("mh").table for r in results], "overall": map(overall_flags, results)}
    for row in found.table.itertuples():
        flags = np.array([table.grade.isin(["B", "C"]) for table in tables[row.method]])
        clean, planted = flags[:, 2:].mean(axis=1), flags[:, :2].mean(axis=1)
        assert_allclose([row.false_flag_rate, row.power], [clean.mean(), planted.mean()])
        assert_allclose([row.false_flag_rate_se, row.power_se], stats.sem([clean, planted], axis=1))
        items = found.items.query("method == @row.method")
        assert_allclose(items.flag_rate, flags.mean(axis=0))
    assert found.table.rejection_power.isna().tolist() == [False, True]
    assert_frame_equal(pickle.loads(pickle.dumps(found)).table, found.table)


def test_a_flag_in_the_wrong_direction_is_not_power():
    found = eirm.power(
        n_persons=2000, anchor=["item02", "item03", "item04", "item05"],
        **SMALL | {"dif": [0.1, 2, 2, 2, 2, 0, 0, 0, 0, 0]},
    )  # fmt: skip
    first = found.draws.query("item == 'item01'")
    assert (first.grade == "C").all()
    assert not first.flagged.any()


def test_numbers_depend_on_neither_workers_nor_other_sizes_nor_other_methods():
    alone = eirm.power(n_persons=300, **SMALL)
    with joblib.parallel_config(backend="threading"):
        more = eirm.power(n_persons=[300, 200], n_jobs=2, **SMALL | {"method": ["std", "mh"]})
    same = more.draws.query("method == 'mh' and n_persons == 300")
    assert same.estimate.tolist() == alone.draws.estimate.tolist()


def test_the_same_call_runs_on_a_dask_cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp://", "processes": False}
    options["dashboard_address"] = None
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        spread = eirm.power(n_persons=300, n_jobs=-1, **SMALL)
    assert_frame_equal(spread.draws, eirm.power(n_persons=300, **SMALL).draws)


def test_failures_are_counted_and_shown():
    def draw(n, rng):
        if n == 500:
            raise ValueError("no room")
        return eirm.simulate(n, 10, seed=rng)

    found = eirm.power(draw, n_persons=[300, 500], method="mh", replications=3, seed=1)
    assert found.table[["replications", "failed"]].to_numpy().tolist() == [[3, 0], [0, 3]]
    assert found.table.false_flag_rate.isna().tolist() == [False, True]
    assert "no room" in repr(found)
    assert "no DIF was planted" in repr(found)


def test_too_few_persons_give_no_false_flag_rate():
    row = eirm.power(n_persons=30, **SMALL).table.iloc[0]
    assert (row.ungraded, row.power) == (1, 0)
    assert np.isnan(row.false_flag_rate)


def test_several_focal_groups_have_their_own_dif():
    found = eirm.power(n_persons=3000, groups=3, **SMALL | {"dif": {0: [0, 1.5]}})
    assert found.items.query("flag_rate == 1")[["item", "focal"]].to_numpy().tolist() == [
        ["item01", "focal2"]
    ]


def test_planted_dif_is_in_logits_and_spares_guessing():
    model = eirm.fit_irt(eirm.simulate(1500, 8, model="3pl", seed=1), "3pl")
    copies = read_exam(model, {"groups": 0.3, "dif": {2: -0.7}})[0].__self__
    ability, items = np.array([-1.0, 0.5]), model.items
    eta = np.outer(ability, items.a) - (items.a * items.b).to_numpy()
    eta[1, 2] -= 0.7
    expected = items.c.to_numpy() + (1 - items.c.to_numpy()) * special.expit(eta)
    assert_allclose(copies.probabilities(ability, np.array([0, 1])), [1 - expected, expected])


@pytest.mark.parametrize("model", ["2pl", "pcm"])
def test_copies_keep_a_tests_groups_means_and_booklets_but_not_its_dif(model):
    exam = eirm.simulate(
        6000,
        12,
        model=model,
        groups={"F": 0.3, "M": 0.7},
        gap=0.8,
        booklets=3,
        dif={5: 0.8},
        seed=1,
    )
    draw, size = read_exam(exam, {"group": "group", "reference": "M"})
    copy = draw(size, np.random.default_rng(1))
    assert copy.groups("group").value_counts().to_dict() == {"M": 4200, "F": 1800}
    assert len(np.unique(copy.scores < 0, axis=0)) == 3

    def means(responses):
        scores = pd.DataFrame(responses.scores).mask(responses.scores < 0)
        return scores.groupby(np.asarray(responses.groups("group"))).mean().mean(axis=1)

    assert_allclose(means(copy), means(exam), atol=0.03)
    assert eirm.dif(copy, "group", reference="M", method="mh").flagged == []


def test_a_model_with_groups_needs_only_the_reference():
    exam = eirm.simulate(2000, 10, groups={"a": 0.25, "b": 0.75}, seed=1)
    model = eirm.fit_irt(exam, "1pl", group="group", reference="a")
    found = eirm.power(model, reference="b", dif={0: -1.5}, method="mh", replications=3, seed=1)
    assert found.table[["n_persons", "n_focal", "power"]].to_numpy().tolist() == [[2000, 500, 1]]
    with pytest.raises(eirm.OptionError, match="reference group"):
        eirm.power(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_persons": None}, "n_persons must be"),
        ({"n_persons": []}, "is empty"),
        ({"exam": 500}, "name the sizes"),
        ({"method": "overal"}, "Did you mean 'overall'"),
        ({"gapp": 1}, "Did you mean 'gap'"),
        ({"dif": {"nine": 1}}, "nine"),
        ({"groups": 1, "dif": None}, "no focal group"),
        ({"cluster": "school"}, "Every replication failed.*school"),
        ({"replications": 10**7}, "the limit is"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(eirm.EirmError, match=message):
        eirm.power(**{"n_persons": 200} | SMALL | options)
