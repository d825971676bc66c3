"""Read ``fixed=`` of `fit`: values by label, a model, or a table of items."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from eirm.errors import OptionError, listing
from eirm.formula import STEP, Formula, parse_one_sided
from eirm.irt.bank import KnownItem, known_items
from eirm.irt.bank_files import open_bank
from eirm.model.data import ModelData
from eirm.model.extended.options import read_values
from eirm.model.predictors import ZERO_CHANCE
from eirm.model.presets import FORMATS
from eirm.model.spec import ModelSpec
from eirm.results.bank import check_same_coding, with_bank
from eirm.results.result import GLMMResult


class HeldItems:
    """What ``fixed=`` holds: `bind` puts its values into the model, if they fit the data."""

    def __init__(self, spec: ModelSpec, fixed: object) -> None:
        source = open_bank(fixed)
        self._bank, self._scores, self._is_coefficients = None, {}, False
        if isinstance(source, GLMMResult) and source.fitted.spec.preset is None:
            self._bank = bank = source.fitted
            self._spec = with_bank(spec, bank)
            if bank.scale:
                self._scores = dict(zip(bank.scale.items.map(str), bank.scale.scores, strict=True))
            return
        table = source.item_table() if isinstance(source, GLMMResult) else source
        if not isinstance(table, pd.DataFrame):
            self._spec = replace(spec, fixed=read_values(table))
        elif "estimate" in table:
            self._spec, self._is_coefficients = replace(spec, fixed=_coefficients(table)), True
        else:
            items = [item for item in known_items(table, None).items if item.b is not None]
            self._spec = _with_items(spec, items)
            self._scores = {item.name: item.scores for item in items if item.scores}

    def bind(self, binder: Callable[[ModelSpec], ModelData]) -> ModelData:
        """Bind the specification with the held values to the data."""
        data = binder(self._spec)
        if self._is_coefficients and (kept := _of_items(data)) != self._spec.fixed:
            data = binder(replace(self._spec, fixed=kept))
        self._check(data)
        return data

    def _check(self, data: ModelData) -> None:
        """Refuse a form on which a held value would mean something else than in the bank."""
        if self._bank is not None:
            check_same_coding(data, self._bank)
        if data.scale is None or not self._scores:
            return
        for name, own in zip(data.scale.items.map(str), data.scale.scores, strict=True):
            if (known := tuple(map(int, self._scores.get(name, own))))[: len(own)] != own:
                raise OptionError(
                    f"Item {name!r} has the scores {listing(own)} here and {listing(known)} in the "
                    "bank, so the bank's steps would be taken for others. Use fit_irt(fixed=), "
                    "which keeps the bank's steps."
                )


def _coefficients(table: pd.DataFrame) -> dict[str, float]:
    """Read the table of coefficients that ``eirm fit --output`` writes."""
    if "term" in table and "effect" not in table:
        table = table.set_index("term")
    if table.index.has_duplicates:
        raise OptionError(f"fixed= has {listing(table.index[table.index.duplicated()])} twice.")
    estimates = table["estimate"][~table.index.astype(str).str.startswith(("mean(", "spread:"))]
    return read_values(estimates[~estimates.isin([np.inf, -np.inf]) & estimates.notna()])


def _of_items(data: ModelData) -> dict[str, float]:
    """Return the values of a table of coefficients but for those that describe its persons."""
    roles = dict(zip(data.design.columns, data.roles.columns, strict=False))
    kept = {label: v for label, v in data.spec.fixed.items() if roles.get(label) != "ability"}
    if contrasts := [label for label in kept if re.search(r"\[[A-Z]\.", label)]:
        raise OptionError(
            f"The table for fixed= has the contrasts {listing(contrasts)}, but does not tell with "
            "which levels they compare. Give the saved model in its place."
        )
    return kept


def _with_items(spec: ModelSpec, items: list[KnownItem]) -> ModelSpec:
    """Hold the easiness -a b, the discrimination a and the guessing c of each item."""
    if not items:
        raise OptionError("The table for fixed= has no item with a finite difficulty b.")
    term = _item_term(spec)
    (variable,) = set(term) - {STEP}
    own = parse_one_sided(f"0 + {variable}")
    has_slopes = spec.discrimination is not None or any(i.slope not in (None, 1) for i in items)
    has_guessing = any(item.c for item in items)
    if has_slopes:
        spec = replace(spec, discrimination=_by_item("discrimination", spec.discrimination, own))
    if has_guessing:
        spec = replace(spec, guessing=_by_item("guessing", spec.guessing, own))
    fixed = {}
    for item in items:
        _check_item(spec, item, has_slopes)
        label, slope = f"{variable}[{item.name}]", 1.0 if item.slope is None else item.slope
        for step, b in enumerate(item.b or (), start=1):
            parts = (f"{STEP}[{step}]" if name == STEP else label for name in term)
            fixed[":".join(parts)] = -slope * b
        if has_slopes:
            fixed[f"discrimination:{label}"] = slope
        if item.c is not None and isinstance(spec.guessing, Formula):
            fixed[f"guessing:{label}"] = float(special.logit(max(item.c, ZERO_CHANCE)))
    return replace(spec, fixed=fixed)


def _item_term(spec: ModelSpec) -> tuple[str, ...]:
    """Return the term that gives each item, or each of its steps, an easiness of its own."""
    formula, column = spec.formula, spec.item or "item"
    # Terms are sorted by their order, so the covariates come before item:step.
    main = [t for t in formula.terms if spec.family.ordinal and len(t) == 1 and STEP not in t]
    for term in [term for term in formula.terms if term not in main][:1]:
        others = [label for label in term if label != STEP]
        fits = len(others) == 1 and len(term) == 1 + spec.family.ordinal
        if fits and formula.expressions[others[0]].columns([column]):
            return term
    example = f"0 + {column}:step" if spec.family.ordinal else f"0 + {column}"
    raise OptionError(
        f"To hold the items of a table or of fit_irt, the formula must begin with {example!r}. "
        "If the items' column has another name, give it as item=."
    )


def _by_item(name: str, given: Formula | float | None, own: Formula) -> Formula:
    if given is not None and getattr(given, "terms", None) != own.terms:
        raise OptionError(f"The bank has a {name} for each item. Leave {name}= out.")
    return own


def _check_item(spec: ModelSpec, item: KnownItem, has_slopes: bool) -> None:
    family, n_steps = spec.family, len(item.b or ())
    if has_slopes and item.slope is None:
        raise OptionError(
            f"The table for fixed= has no slope for {item.name!r}, without which its difficulty "
            "gives no easiness. Add a column a, or use fit_irt."
        )
    wanted = FORMATS[item.format].family if item.format and n_steps > 1 else family
    if family.link != "logit" or family != wanted or (n_steps > 1 and not family.ordinal):
        raise OptionError(
            f"The values of {item.name!r} in fixed= need the logit link, and family='cumulative' "
            "for a graded or 'adjacent' for a partial credit item. fit_irt takes mixed formats."
        )
