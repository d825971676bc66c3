"""Hold the item parameters of a fitted model in another."""

from dataclasses import replace

import numpy as np

from eirm.errors import OptionError, listing
from eirm.model.data import ModelData
from eirm.model.spec import ModelSpec
from eirm.results.fitted import FittedModel


def with_bank(spec: ModelSpec, bank: FittedModel) -> ModelSpec:
    """Return the specification with the bank's item and facet parameters held.

    The bank's discrimination and guessing come along unless the specification has its own terms
    for them. Whatever describes the bank's persons is left to be estimated for the new ones.
    """
    _check_compatible(spec, bank)
    estimates = bank.estimates.table()["estimate"]
    of_persons = [
        place
        for term, places in bank.terms.items()
        if bank.roles.terms.get(term) == "ability" or term.startswith("spread:")
        for place in places
    ]
    estimates = estimates.drop(bank.estimates.labels[of_persons], errors="ignore")
    # A chance of zero is a value like any other, although its logit is infinite.
    limits = estimates.index[np.isinf(estimates) & estimates.index.str.startswith("guessing:")]
    estimates[limits] = bank.estimates.values[bank.estimates.labels.get_indexer(limits)]
    return replace(
        spec,
        discrimination=spec.discrimination or bank.spec.discrimination,
        guessing=spec.guessing or bank.spec.guessing,
        fixed=estimates[np.isfinite(estimates)].to_dict(),
    )


def check_same_coding(data: ModelData, bank: FittedModel) -> None:
    """Refuse a form on which a held contrast would mean something else than in the bank."""
    held = set(data.spec.fixed)
    pairs = [("", data.recipe, bank.recipe)]
    pairs += [
        (f"{n}:", data.extension.recipes[n], r)
        for n, r in bank.extension.recipes.items()
        if n != "spread"
    ]
    for prefix, mine, theirs in pairs:
        for term in theirs.fixed:
            if held.isdisjoint(prefix + name for name in term.names):
                continue
            for coding in term.codings:
                own, other = mine.variables.get(coding.label), theirs.variables[coding.label]
                if own is None:
                    continue
                if other.levels is None or own.levels is None:
                    same = repr(mine.state[coding.label]) == repr(theirs.state[coding.label])
                elif len(coding.names) == len(other.levels):
                    same = True
                elif other.contrasts is None:
                    same = str(own.levels[0]) == str(other.levels[0])
                else:
                    same = own.levels.equals(other.levels)
                if not same:
                    raise OptionError(
                        f"{coding.label} is coded differently here than in the bank, so the bank's "
                        "values would mean something else. Fit both with a column for each level, "
                        "as in '0 + item', and with covariates that are not rescaled by the data."
                    )


def _check_compatible(spec: ModelSpec, bank: FittedModel) -> None:
    if spec.family != bank.family:
        raise OptionError(
            f"The bank has family={bank.family.name!r} and link={bank.family.link!r}, and its "
            "values mean something else in another. Pass the same."
        )
    if random := [name for name, roles in bank.roles.effects.items() if "item" in roles]:
        raise OptionError(
            f"The bank's effects of {listing(random)} are random, so it has no item parameters to "
            "hold. Fit the bank with '0 + item'."
        )
    for name in ("discrimination", "guessing"):
        own, other = getattr(spec, name), getattr(bank.spec, name)
        if own is not None and getattr(own, "terms", own) != getattr(other, "terms", other):
            raise OptionError(
                f"The bank's items were calibrated with another {name}, which must hold for them "
                f"here too. Leave {name}= out, or give fixed= the values by label."
            )
