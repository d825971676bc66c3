"""Response distributions: binomial, Poisson, and adjacent-category and cumulative scores."""

from eirm.errors import OptionError, check_choice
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


def get_family(name: object, link: str | None = None) -> Family:
    """Return the family called `name`, with its default link unless `link` names another.

    A family object of statsmodels stands for its name and link.

    Examples
    --------
    >>> get_family("poisson")
    Poisson(link='log')
    >>> get_family("cumulative", "probit")
    Cumulative(link='probit')
    """
    if not isinstance(name, str) and name is not None:
        name, link = _from_statsmodels(name, link)
    check_choice("family", name, _FAMILIES)
    family = _FAMILIES[str(name)]
    link = family.links[0] if link is None else link
    check_choice(f"{name} link", link, family.links)
    return family(link)


def _from_statsmodels(given: object, link: str | None) -> tuple[object, str | None]:
    from statsmodels.genmod import families

    if isinstance(given, type) and issubclass(given, families.Family):
        return given.__name__.lower(), link
    if not isinstance(given, families.Family):
        return given, link
    own = type(given.link).__name__.lower()
    if link not in (None, own):
        raise OptionError(f"The family has the link {own!r}, and link= says {link!r}. Give one.")
    return type(given).__name__.lower(), own
