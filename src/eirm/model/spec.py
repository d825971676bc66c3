"""The one specification that `fit`, `fit_irt` and explanatory `dif` build."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from eirm.errors import OptionError
from eirm.families import Family
from eirm.formula import Formula
from eirm.model.presets import ItemResponseModel
from eirm.model.priors import Priors
from eirm.responses.sampling import check_column_name

NAMED_PREDICTORS = ("discrimination", "guessing", "spread")


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A model, without any data.

    Attributes
    ----------
    formula
        The response, the fixed terms and the random terms.
    person
        The column of the persons, if the user named it.
    item
        The column of the items, if the user named it.
    facets
        The columns that belong to neither persons nor items. None takes one called ``rater``.
    discrimination
        The terms of the slope that multiplies ability. None is a slope of 1.
    guessing
        The terms of the logit of the lower asymptote, or its known value.
    spread
        The terms of the logarithm of the ability SD. Their intercept is the reference SD's.
    fixed
        The values at which parameters are held, by label.
    preset
        An item response model, whose table of parameters takes the place of the fixed terms.
    """

    formula: Formula
    family: Family
    person: str | None = None
    item: str | None = None
    facets: tuple[str, ...] | None = None
    discrimination: Formula | None = None
    guessing: Formula | float | None = None
    spread: Formula | None = None
    priors: Priors = field(default_factory=Priors)
    fixed: Mapping[str, float] = field(default_factory=dict)
    preset: ItemResponseModel | None = None

    def __post_init__(self) -> None:
        check_column_name("person", self.person)
        check_column_name("item", self.item)
        for name in self.facets or ():
            check_column_name("Each of facets", name)

    @property
    def named_formulas(self) -> dict[str, Formula]:
        """The formulas of the discrimination, the guessing and the spread, where there is one."""
        terms = {name: getattr(self, name) for name in NAMED_PREDICTORS}
        return {name: own for name, own in terms.items() if isinstance(own, Formula)}

    @property
    def text(self) -> str:
        """The formula, followed by the named predictors; or a preset in words."""
        if self.preset is not None:
            return str(self.preset)
        parts = [f"{name} ~ {own.text.lstrip('~ ')}" for name, own in self.named_formulas.items()]
        parts += [f"guessing = {self.guessing:g}"] if isinstance(self.guessing, float) else []
        return "; ".join([self.formula.text, *parts])

    @property
    def is_glmm(self) -> bool:
        """Whether the linear predictor is linear in the parameters, and they have no priors."""
        return not (self.named_formulas or self.guessing or self.priors or self.preset)

    def require_terms(self) -> None:
        """Refuse a preset, for work that is about the terms of a formula."""
        if self.preset is not None:
            raise OptionError(
                "Facets are terms of a formula, and fit_irt has none. Use eirm.fit, as in "
                'fit("response ~ 0 + item + rater + (1|person)", data, discrimination="0 + item").'
            )

    def named_columns(self, known: Iterable[Hashable]) -> list[str]:
        """Return the data columns, among `known`, that the `named_formulas` use."""
        known = list(known)
        used = (formula.variables(known).predictors for formula in self.named_formulas.values())
        return list(dict.fromkeys(name for names in used for name in names))
