"""The one specification that `fit`, `fit_irt` and explanatory `dif` build."""

from dataclasses import dataclass

from eirm.families import Family
from eirm.formula import Formula
from eirm.responses.sampling import check_column_name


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
    """

    formula: Formula
    family: Family
    person: str | None = None
    item: str | None = None
    facets: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        check_column_name("person", self.person)
        check_column_name("item", self.item)
        for name in self.facets or ():
            check_column_name("Each of facets", name)
