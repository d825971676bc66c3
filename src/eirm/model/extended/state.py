"""What a bound model keeps of its named predictors and held values. None of it is data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from eirm.formula import Recipe
from eirm.model.parameters import ParameterMap


@dataclass(frozen=True, eq=False)
class HeldValues:
    """What the user fixed, and what is held to set the scale.

    Attributes
    ----------
    coefficients
        The labelled coefficients in terms of those that stay free. None leaves all free.
    sds
        By grouping factor and the effect's position.
    correlations
        By grouping factor and the two effects' positions, the later one first.
    origin, unit
        What sets them on the ability scale, in words.
    """

    coefficients: ParameterMap | None = None
    sds: Mapping[tuple[str, int], float] = field(default_factory=dict)
    correlations: Mapping[tuple[str, int, int], float] = field(default_factory=dict)
    origin: str = ""
    unit: str = ""

    def __bool__(self) -> bool:
        return self.coefficients is not None or bool(self.groupings)

    def has_variance(self, grouping: str, i: int, j: int) -> bool:
        """Tell whether an effect's SD, or for two effects their correlation, is held."""
        if i == j:
            return (grouping, i) in self.sds
        return (grouping, max(i, j), min(i, j)) in self.correlations

    @property
    def groupings(self) -> set[str]:
        """The grouping factors with an SD or a correlation that is held."""
        return {name for name, _ in self.sds} | {name for name, _, _ in self.correlations}


@dataclass(frozen=True, eq=False)
class Extension:
    """How a model's coefficients go on after those of its formula. It holds no data.

    Attributes
    ----------
    recipes
        The coding of the discrimination, the guessing and the spread, where they have terms.
    means
        The persons' effects that have a mean of their own, because anchor items set the origin:
        the label of each mean, and the effect's position or None for a random intercept.
    """

    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    means: Mapping[str, int | None] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The data columns that the named predictors use."""
        recipes = self.recipes.values()
        return list(dict.fromkeys(name for own in recipes for name in own.predictor_columns))
