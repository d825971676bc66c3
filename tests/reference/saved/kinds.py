"""A small exam, and a fit of each kind of model to it."""

from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd

import eirm
from eirm.errors import collect_warnings

RASCH = "y ~ 0 + item + (1|id)"
SLOPES = {"discrimination": "0 + item"}
JACKKNIFE = eirm.Replicates.jackknife("school", "side")
BANK = pd.DataFrame({"a": [0.9, 1.1], "b1": [0.6, 0.2], "b2": [1.0, 0.7]}, ["a", "b"])

#: A formula or a model of fit_irt, and the other arguments.
KINDS = {
    "rasch": (RASCH, {}),
    "no_random_effects": ("y ~ item + group", {"link": "cloglog"}),
    "regression": ("word ~ C(half, Sum) * group + poly(ses, 2) + (1|id)", {"link": "probit"}),
    "trials": ("cbind(hits, 3 - hits) ~ item + (1|id)", {}),
    "poisson": ("count ~ item + offset(time) + (1|id)", {"family": "poisson"}),
    "partial_credit": ("score ~ 0 + item:step + (1|id)", {"family": "adjacent"}),
    "rating_scale": ("grade ~ item + (1|id)", {"family": "cumulative"}),
    "random_steps": ("uneven ~ step + (1|id) + (1|item) + (1|item:step)", {"family": "adjacent"}),
    "dimensions": ("y ~ 0 + item + (0 + half|id)", {"nagq": 5}),
    "crossed": ("y ~ group + (1|id) + (1|item)", {}),
    "nested": ("y ~ 0 + item + (1|school/id)", {}),
    "facets": ("y ~ 0 + item + rater + time + item:ses + (1|id)", {}),
    "random_raters_by_laplace": ("y ~ 0 + item + (1|id) + (1|rater)", {"nagq": 1}),
    "testlets": ("y ~ 0 + item + (1|id) + (1|id:half)", {}),
    "infinite_and_aliased": ("easy ~ 0 + item + half + (1|id)", {}),
    "weights": ("y ~ item + ses + (1|id)", {"person_weights": "w", "cluster": "school"}),
    "replicates": (RASCH, {"replicates": JACKKNIFE}),
    "anchored": (RASCH, {"fixed": {"item[a]": -1.0, "item[b]": -0.5, "sd(id)": 1.2}}),
    "slopes_and_spread": ("y ~ 0 + item + group + (1|id)", {**SLOPES, "spread": "0 + group"}),
    "guessing": (RASCH, {**SLOPES, "guessing": "1"}),
    "known_guessing": (RASCH, {"guessing": 0.1}),
    "slopes_in_schools": ("y ~ 0 + item + (1|id) + (1|school)", {"discrimination": "half"}),
    "graded": ("score ~ 0 + item:step + (1|id)", {**SLOPES, "family": "cumulative"}),
    "irt_1pl": ("1pl", {"response": "easy"}),
    "irt_3pl": ("3pl", {"response": "y", "scaling": 1.7}),
    "irt_groups": ("2pl", {"response": "y", "group": "group", "reference": "F", "anchor": "a:d"}),
    "irt_mixed": ({"a:b": "2pl", "c:d": "grm", "e:f": "gpcm"}, {"response": "mixed"}),
    "irt_linked_survey": (
        "gpcm",
        {"response": "score", "fixed": BANK, "person_weights": "w", "replicates": JACKKNIFE},
    ),
}


def exam(n_persons=240, seed=1):
    """Six items in a long frame, with every kind of response and covariate."""
    rng = np.random.default_rng(seed)
    person, item = np.divmod(np.arange(6 * n_persons), 6)
    ses, school, half = rng.normal(size=n_persons), person // 12, item % 2
    ability = rng.normal(size=(n_persons, 2)) @ [[1.3, 1.0], [0, 0.8]]
    eta = ability[person, half] + 0.4 * ses[person] + 0.6 * rng.normal(size=n_persons)[school]
    eta += np.linspace(-1, 1, 6)[item]
    y = (eta + rng.logistic(size=len(eta)) > 0).astype(int)
    score = np.digitize(eta + rng.logistic(size=len(eta)), [-0.8, 0.8])
    columns = {
        "id": [f"candidate{seed}x{k}" for k in person],
        "item": np.array(list("abcdef"))[item],
        "half": np.array(["odd", "even"])[half],
        "group": np.array(["F", "M"])[person % 2],
        "school": school,
        "side": person // 6 % 2,
        "ses": ses[person],
        "w": rng.integers(1, 4, n_persons)[person],
        "time": rng.normal(scale=0.2, size=len(eta)),
        "rater": np.array(["R1", "R2", "R3"])[(person + item) % 3],
        "y": y,
        "word": np.array(["no", "yes"])[y],
        "easy": np.where(item == 5, 1, y),
        "count": rng.poisson(np.exp(eta / 3)),
        "hits": rng.binomial(3, 1 / (1 + np.exp(-eta))),
        "score": score,
        "grade": pd.Categorical.from_codes(score, ["low", "fair", "high"], ordered=True),
        "mixed": np.where(item < 2, y, score),
        "uneven": np.where((score == 1) & (half == 0) & (person % 3 > 0), 2, score),
    }
    return pd.DataFrame(columns)


@cache
def fitted(kind):
    model, options = KINDS[kind]
    with collect_warnings():
        if kind.startswith("irt_"):
            return eirm.fit_irt(exam(), model, person="id", **options)
        return eirm.fit(model, exam(), **options)


def numbers(model, new):
    """What a saved model must go on giving, by name."""
    results = {
        "params": model.params,
        "bse": model.bse,
        "parameters": model.to_frame()[["estimate", "se"]],
        "fit": [model.llf, model.aic, model.bic, model.nobs],
        "covariance": model.cov_params(),
        "predicted": model.predict(new.head(6), effects=list(model.fitted.shared_effects)),
    }
    with suppress(eirm.OptionError):  # not where random effects differ by step
        results["marginal"] = model.predict(new.head(6), effects="marginal", interval=0.95)
    if model.fitted.variances:
        results["abilities"] = model.abilities(data=new)
        if not model.fitted.roles.is_multidimensional:
            results["difficulties"] = model.difficulties()
        with suppress(eirm.OptionError):  # not every kind has one
            results["score_table"] = model.score_table()
    return {name: np.asarray(values, dtype=float) for name, values in results.items()}
