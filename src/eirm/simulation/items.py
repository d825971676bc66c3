"""The items of a simulated exam and their response curves."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError, check_choice, unknown
from eirm.simulation.checks import count, numbers

MOST_STEPS = 100

PlantedDIF: TypeAlias = Mapping[str, ArrayLike] | Mapping[int, ArrayLike] | ArrayLike | None
"""Logits by label, by position or as an array."""


@dataclass(frozen=True, eq=False)
class TrueItemParameters:
    """The reference group's item parameters.

    Attributes
    ----------
    steps : (items, steps)
        Each step's easiness; NaN past an item's highest score.
    discrimination, guessing : (items,)
    """

    steps: Floats
    discrimination: Floats
    guessing: Floats

    def probabilities(self, ability: Floats, shift: Floats) -> Floats:
        """Give (categories, persons, items) from abilities and DIF that fill (persons, items)."""
        linear = ability * self.discrimination + shift
        if self.steps.shape[1] == 1:
            half = (1 - self.guessing) / 2
            wrong = half - half * np.tanh((linear + self.steps[:, 0]) / 2)
            return np.stack([wrong, 1 - wrong])
        odds = np.zeros((self.steps.shape[1] + 1, *linear.shape))
        for score, step in enumerate(np.where(np.isnan(self.steps), -np.inf, self.steps).T):
            odds[score + 1] = odds[score] + linear + step
        odds = np.exp(odds - odds.max(axis=0))
        return odds / odds.sum(axis=0)

    def columns(self) -> dict[str, ArrayLike]:
        """Give the parameters as item properties."""
        columns: dict[str, ArrayLike] = {
            "easiness": np.nanmean(self.steps, axis=1),
            "discrimination": self.discrimination,
            "guessing": self.guessing,
        }
        if self.steps.shape[1] > 1:
            columns |= dict(zip(numbered("step", self.steps.shape[1]), self.steps.T, strict=True))
        return columns


def numbered(stem: str, n: int) -> pd.Index:
    """Make labels whose alphabetical order is their numerical order.

    >>> numbered("item", 10)[[0, -1]].tolist()
    ['item01', 'item10']
    """
    return pd.Index([f"{stem}{number:0{len(str(n))}}" for number in range(1, n + 1)])


def draw_items(
    model: str,
    n_items: int,
    easiness: ArrayLike | None,
    discrimination: ArrayLike | None,
    guessing: ArrayLike | None,
    max_scores: ArrayLike | None,
    rng: np.random.Generator,
) -> TrueItemParameters:
    """Check the item parameters that were given and draw the others."""
    check_choice("model", model, ("rasch", "pcm", "2pl", "3pl"))
    if model != "pcm" and max_scores is not None:
        raise OptionError(f"Model {model!r} scores 0 or 1. For max_scores, use model='pcm'.")
    if model == "pcm" and guessing is not None:
        raise OptionError("Model 'pcm' has no guessing. Leave it out, or use model='3pl'.")
    drawn_easiness, drawn_slopes = rng.normal(size=n_items), rng.lognormal(0, 0.3, n_items)
    if easiness is None:
        easiness = drawn_easiness
    if discrimination is None:
        discrimination = drawn_slopes if model in ("2pl", "3pl") else 1.0
    if guessing is None:
        guessing = 0.2 if model == "3pl" else 0.0
    if model == "pcm":
        steps = _steps(n_items, easiness, max_scores, rng)
    else:
        steps = numbers("easiness", easiness, (n_items,))[:, None]
    return TrueItemParameters(
        steps,
        numbers("discrimination", discrimination, (n_items,)),
        numbers("guessing", guessing, (n_items,), 0, 1),
    )


def _steps(
    n_items: int, easiness: ArrayLike, max_scores: ArrayLike | None, rng: np.random.Generator
) -> Floats:
    table = np.asarray(easiness, dtype=object)
    if max_scores is None:
        max_scores = table.shape[1] if table.ndim == 2 else 2
    highest = numbers("max_scores", max_scores, (n_items,), 1, MOST_STEPS + 1)[:, None]
    if (highest % 1).any():
        raise OptionError("max_scores must be whole numbers.")
    step = np.arange(1, int(highest.max()) + 1)
    used = step <= highest
    if table.ndim == 2:
        steps = numbers("easiness", table, used.shape)
    else:
        # Steps grow harder over about two logits, so that every score is used.
        spacing = (highest + 1 - 2 * step) / highest + rng.normal(0, 0.25, used.shape)
        spacing -= spacing.mean(axis=1, where=used, keepdims=True)
        steps = numbers("easiness", easiness, (n_items,))[:, None] + spacing
    return np.where(used, steps, np.nan)


def bundle_labels(bundles: int | Sequence[Hashable], n_items: int) -> pd.Categorical:
    """Give each item's bundle, from a number of bundles or a label for each item."""
    if isinstance(bundles, int) or np.asarray(bundles, object).ndim == 0:
        n = count("bundles", bundles, most=n_items)
        return pd.Categorical.from_codes(consecutive_parts(n_items, n), numbered("bundle", n))
    if np.asarray(bundles, object).shape != (n_items,) or any(map(pd.isna, bundles)):
        raise OptionError(f"bundles must be a number, or a label for each of {n_items} items.")
    labels = [str(label) for label in bundles]
    return pd.Categorical(labels, list(dict.fromkeys(labels)))


def consecutive_parts(n: int, parts: int) -> Ints:
    """Number `n` things by the consecutive, near-equal part that each falls in."""
    return np.arange(n) * parts // n


def dif_table(name: str, effects: PlantedDIF, kind: str, labels: pd.Index, n_focal: int) -> Floats:
    """Turn DIF given by label, by position or as an array into (focal groups, labels)."""
    table = np.zeros((n_focal, len(labels)))
    if effects is None:
        return table
    if n_focal == 0:
        raise OptionError(f"{name} needs a focal group. Ask for at least two groups.")
    if isinstance(effects, Mapping | pd.Series):
        for key, effect in effects.items():
            table[:, _position(key, kind, labels)] = numbers(name, effect, (n_focal,))
    elif np.isscalar(effects) and effects != 0:
        raise OptionError(f"{name} must say which {kind}s it shifts, as in {{0: {effects!r}}}.")
    else:
        table[:] = numbers(name, effects, table.shape)
    return table


def _position(key: object, kind: str, labels: pd.Index) -> int:
    if str(key) in labels:
        return int(labels.get_loc(str(key)))
    if isinstance(key, Integral) and -len(labels) <= int(key) < len(labels):
        return int(key)
    raise OptionError(f"{unknown(kind, key, labels)} A position from 0 also works.")


def dif_columns(focal: pd.Index) -> list[str]:
    """Name the item properties that hold each focal group's planted DIF."""
    return ["dif"] if len(focal) == 1 else [f"dif_{label}" for label in focal]
