"""Who chose each option of a multiple-choice item, and whether the key looks wrong."""

import numpy as np
import pandas as pd

from eirm.diagnostics.totals import correlate, count_marked, person_totals, ratio, sum_marked
from eirm.responses import Responses

_LEAST_CORRELATION = 0.1
_Z_CORRELATION = 2.576  # one-sided p = .005, as every distractor of every item is looked at
_Z_DIFFERENCE = 1.645  # one-sided p = .05


def option_table(responses: Responses) -> pd.DataFrame | None:
    """Describe each keyed or chosen option; None if the responses were not scored from a key."""
    choices, options, key = responses.stored_choices, responses.options, responses.key
    if choices is None or options is None or key is None:
        return None
    scores = responses.stored_scores
    totals = person_totals(scores, responses.max_scores)
    rests = [(scores == score, totals.rest(score, 1)) for score in (0, 1)]
    everyone = sum(sum_marked(marks, rest) for marks, rest in rests)
    parts = []
    for position, option in enumerate(options):
        chosen = choices == position
        sums = np.sum([sum_marked(chosen & marks, rest) for marks, rest in rests], axis=0)
        n = count_marked(chosen)
        columns = {
            "item": responses.items,
            "option": option,
            "key": [option in accepted for accepted in key],
            "n": n,
            "proportion": ratio(n, count_marked(scores >= 0)),
            "rest_mean": ratio(sums[1], sums[0]),
            "item_rest": correlate(np.arange(2)[:, None], np.stack([everyone - sums, sums], 1)),
        }
        parts.append(pd.DataFrame(columns))
    table = pd.concat(parts).sort_index(kind="stable")
    return table[table["key"] | (table["n"] > 0)].reset_index(drop=True)


def probable_keys(options: pd.DataFrame) -> pd.Series:
    """Name, by item, a distractor that behaves as a key should where the key does not.

    Choosing it correlates clearly with the score on the other items, and significantly more than
    choosing any keyed option does; and those who chose it did better there.
    """
    keyed = options[options["key"]].groupby("item")[["item_rest", "rest_mean"]].max()
    keyed = keyed.reindex(options["item"]).set_axis(options.index)
    correlation, se = options["item_rest"], np.sqrt(options["proportion"] / options["n"])
    significant = correlation > np.maximum(_Z_CORRELATION * se, _LEAST_CORRELATION)
    # A key that nobody chose has no statistics, and so is never the better one.
    no_better = correlation - keyed["item_rest"] <= _Z_DIFFERENCE * np.sqrt(2) * se
    no_better |= options["rest_mean"] <= keyed["rest_mean"]
    suspects = options[significant & ~no_better & ~options["key"]].sort_values("item_rest")
    return suspects.groupby("item")["option"].last()
