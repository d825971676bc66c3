"""Response distributions: binomial, Poisson, and adjacent-category and cumulative scores."""

from eirm.errors import check_choice
from eirm.families.adjacent import Adjacent
from eirm.families.base import ABSENT, CERTAIN, Derivatives, Family
from eirm.families.binomial import Binomial
from eirm.families.cumulative import Cumulative
from eirm.families.poisson import Poisson

__all__ = [
    "ABSENT",
    "CERTAIN",
    "Adjacent",
    "Binomial",
    "Cumulative",
    "Derivatives",
    "Family",
    "Poisson",
    "get_family",
]

_FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Binomial, Poisson, Adjacent, Cumulative)
}


def get_family(name: str, link: str | None = None) -> Family:
    """Return the family called `name`, with its default link unless `link` names another.

    Examples
    --------
    >>> get_family("poisson")
    Poisson(link='log')
    >>> get_family("cumulative", "probit")
    Cumulative(link='probit')
    """
    check_choice("family", name, _FAMILIES)
    family = _FAMILIES[name]
    link = family.links[0] if link is None else link
    check_choice(f"{name} link", link, family.links)
    return family(link)
