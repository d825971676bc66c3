"""Item banks and very long tests."""

import tracemalloc

import numpy as np
import pandas as pd
from scipy.special import expit

import eirm

METHODS = ["mh", "std", "sibtest", "logistic"]


def bank(n_persons, n_items, length):
    """The focal group is half an SD behind, and the first item is 2.5 logits harder for it."""
    rng, focal = np.random.default_rng(1), np.arange(n_persons) % 2
    logits = rng.normal(-focal / 2)[:, None] - np.resize([0, -1, 1], n_items)
    logits[:, 0] -= 2.5 * focal
    given = rng.random(logits.shape) < length / n_items
    scores = np.where(given, rng.random(logits.shape) < expit(logits), -1)
    return eirm.Responses.from_wide(scores, person_properties=pd.DataFrame({"focal": focal}))


def assert_sound(table):
    assert (table.status == "ok").mean() > 0.95
    assert (table.pvalue < 0.05).groupby(table.method).mean().between(0.02, 0.08).all()
    assert (table.groupby("method").grade.first() == "C").all()


def test_a_bank_in_which_no_two_persons_share_their_items():
    assert_sound(eirm.dif(bank(5000, 400, 40), "focal", reference=0, method=METHODS).table)


def test_a_test_with_more_items_than_persons_is_matched_in_bands():
    assert_sound(eirm.dif(bank(200, 700, 700), "focal", reference=0, method=METHODS).table)


def test_memory_is_not_quadratic_in_the_items():
    responses = bank(60, 12_000, 12_000)
    tracemalloc.start()
    eirm.dif(responses, "focal", reference=0, method="mh", anchor="all")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000**2
