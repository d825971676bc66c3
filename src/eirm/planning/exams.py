"""The exams of a power study: planned ones, and copies of a real test with DIF planted in them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Floats, Ints
from eirm.differential.study import build_study
from eirm.errors import OptionError, check_choice, collect_warnings, listing, warn
from eirm.inference.measurement import ItemModel, Measurement
from eirm.responses import Responses
from eirm.simulation import draw_scores, simulate
from eirm.simulation.checks import check_exam_size, numbers
from eirm.simulation.items import PlantedDIF, dif_columns, dif_table
from eirm.simulation.persons import Groups, draw_groups
from eirm.simulation.scores import person_blocks

#: Maps a number of persons and a generator to an exam with the properties that `simulate` gives.
Draw: TypeAlias = Callable[[int, np.random.Generator], Responses]
ExamSource: TypeAlias = Responses | ItemModel | Draw | None

# So far out on the ability scale that only guessing gives a right answer.
_EXTREMES = np.array([-100.0, 100.0])


def read_exam(exam: ExamSource, options: Mapping[str, object]) -> tuple[Draw, int | None]:
    """Return the way to draw `power`'s exams, and their number of persons if they have one."""
    # The options are checked by name here, and by value where they are used.
    plan: Callable[..., Responses] = simulate
    build: Callable[..., ExamGenerator]
    if exam is None:
        _check_names(options, [name for name in signature(simulate).parameters if name != "seed"])
        return partial(_planned, partial(plan, **options)), None
    if isinstance(exam, Responses):
        _check_names(options, ["group", "reference", "focal", "model", "dif", "groups", "gap"])
        build = partial(_of_responses, exam)
    elif isinstance(exam, ItemModel):
        _check_names(options, ["reference", "dif", "groups", "gap"])
        build = partial(_of_model, exam.measurement())
    elif callable(exam):
        if options:
            raise OptionError(f"A function sets the whole exam. Leave out {listing(options)}.")
        return exam, None
    else:
        raise OptionError(
            f"exam must be a Responses, a fitted model or a function, not a {type(exam).__name__}. "
            "For a planned study, name the sizes, as in power(n_persons=1000, n_items=25)."
        )
    generator = build(**options)
    return generator.draw, len(generator.model.persons)


def planted_dif(exam: Responses) -> tuple[pd.Index, Floats]:
    """Return a drawn exam's groups, the reference first, and its true DIF (items, focal groups)."""
    groups = exam.groups("group").categories
    columns = dif_columns(groups[1:])
    for name in columns:
        check_choice("item property", name, list(exam.item_properties))
    return groups, exam.item_properties[columns].to_numpy(float)


@dataclass(frozen=True, eq=False)
class ExamGenerator:
    """Exams like a fitted one, in which every group has the reference's curves but for `dif`.

    Attributes
    ----------
    shares
        Each group's share of the persons, the reference first.
    pools
        For each group, the fitted persons whose ability distributions and missing responses it
        draws from.
    curves
        The position of the reference among the model's groups.
    gap : (groups,)
    dif : (groups, items)
    """

    model: Measurement
    shares: dict[str, float]
    pools: Sequence[Ints]
    curves: int
    gap: Floats
    dif: Floats

    def draw(self, n_persons: int, rng: np.random.Generator) -> Responses:
        """Draw persons with replacement, and give them new abilities and scores."""
        model = self.model
        check_exam_size(n_persons, len(model.items))
        group = draw_groups(self.shares, n_persons, rng)
        source = np.empty(n_persons, dtype=np.intp)
        for code, pool in enumerate(self.pools):
            source[group.codes == code] = rng.choice(pool, np.count_nonzero(group.codes == code))
        ability = rng.normal(
            model.prior_mean[source] + self.gap[group.codes], model.prior_sd[source]
        )
        scores = np.empty((n_persons, len(model.items)), dtype=np.int8)
        for rows in person_blocks(n_persons, len(model.groups) * int(model.max_scores.sum())):
            drawn = draw_scores(self.probabilities(ability[rows], group.codes[rows]), rng)
            scores[rows] = np.where(model.stored_scores[source[rows]] < 0, -1, drawn)
        names = dif_columns(group.categories[1:])
        items = pd.DataFrame(self.dif[1:].T, model.items, names)
        return _exam(scores, model.items, model.max_scores, group, item_properties=items)

    def probabilities(self, ability: Floats, group: Ints) -> Floats:
        """Give (categories, persons, items), with DIF added to the log odds of each step."""
        curves = self.model.probabilities(np.r_[_EXTREMES, ability])[self.curves].transpose(1, 2, 0)
        guessing = np.where(self.model.max_scores == 1, curves[1, :2].min(axis=0), 0)
        without_guessing = curves[:, 2:].copy()
        without_guessing[1] = np.maximum(without_guessing[1] - guessing, 0)
        without_guessing *= np.exp(
            np.arange(len(without_guessing))[:, None, None] * self.dif[group]
        )
        mass = without_guessing.sum(axis=0)
        without_guessing *= (1 - guessing) / np.where(mass > 0, mass, 1)
        without_guessing[1] += guessing
        return without_guessing


def _planned(make: Callable[..., Responses], n_persons: int, rng: np.random.Generator) -> Responses:
    return make(n_persons, seed=rng)


def _check_names(options: Mapping[str, object], allowed: list[str]) -> None:
    for name in options:
        check_choice("option for this kind of exam", name, allowed)


def _of_responses(
    responses: Responses,
    group: str | Sequence[str] | None = None,
    reference: Hashable = None,
    focal: Hashable | Iterable[Hashable] = None,
    model: str | None = None,
    dif: PlantedDIF = None,
    groups: Groups | None = None,
    gap: ArrayLike | None = None,
) -> ExamGenerator:
    """Fit a model without DIF to the persons whom `dif` would compare."""
    if group is None:
        if reference is not None or focal is not None:
            raise OptionError("reference= and focal= need group=, the property that holds them.")
        return _of_model(_fit(responses, model, None), dif=dif, groups=groups, gap=gap)
    given = {"groups": groups, "gap": gap}
    if stray := [name for name, value in given.items() if value is not None]:
        raise OptionError(f"With group=, the data set the groups. Leave out {listing(stray)}.")
    study = build_study(responses, group, reference, focal)
    kept, labels = study.responses, study.groups.astype(str)
    fitted = _fit(kept, model, pd.Categorical.from_codes(study.group, labels))
    codes = study.group[kept.persons.get_indexer(fitted.persons)]
    return _with_fitted_groups(fitted, labels, codes, 0, dif)


def _fit(responses: Responses, model: str | None, groups: pd.Categorical | None) -> Measurement:
    from eirm.glmm import GLMMResult, fit
    from eirm.irt import IRTResult, fit_irt

    polytomous = responses.max_scores.max() > 1
    if not model and polytomous:
        model = "pcm"
    elif not model:
        model = "2pl" if responses.options is None else "3pl"
    check_choice("model", model, ["pcm"] if polytomous else ["rasch", "2pl", "3pl"])
    frame = pd.DataFrame(responses.scores, responses.persons, responses.items)
    exam = _exam(frame, responses.items, responses.max_scores, groups)
    irt_model = "1pl" if model == "rasch" else model
    fitted: GLMMResult | IRTResult
    if polytomous:
        group_term = "" if groups is None else " + group"
        formula = f"response ~ 0 + item:step{group_term} + (1|person)"
        with collect_warnings() as messages:
            fitted = fit(formula, exam, family="adjacent")
        for message in messages:
            # The groups' columns and the steps' both sum to one; dropping one changes no curve.
            if "aliased" not in message:
                warn(message)
    elif groups is None:
        fitted = fit_irt(exam, irt_model)
    else:
        fitted = fit_irt(exam, irt_model, group="group", reference=groups.categories[0])
    if not fitted.converged:
        warn(f"The {model} model did not converge, so the simulated exams may be unlike the test.")
    return fitted.measurement()


def _exam(
    scores: pd.DataFrame | Ints,
    items: pd.Index,
    max_scores: Ints,
    groups: pd.Categorical | None,
    item_properties: pd.DataFrame | None = None,
) -> Responses:
    frame = pd.DataFrame(scores, columns=items)
    persons = None if groups is None else pd.DataFrame({"group": groups}, frame.index)
    return Responses.from_wide(
        frame,
        list(items),
        person_properties=persons,
        not_presented=-1,
        max_score=max_scores,
        item_properties=item_properties,
    )


def _of_model(
    model: Measurement,
    reference: Hashable = None,
    dif: PlantedDIF = None,
    groups: Groups | None = None,
    gap: ArrayLike | None = None,
) -> ExamGenerator:
    if len(model.groups) > 1:
        if groups is not None or gap is not None:
            raise OptionError("This model sets the groups. Leave out groups= and gap=.")
        labels = model.groups.astype(str)
        check_choice("reference group", str(reference), list(labels))
        first = int(labels.get_loc(str(reference)))
        order = np.r_[first, np.delete(np.arange(len(labels)), first)]
        return _with_fitted_groups(model, labels[order], np.argsort(order)[model.group], first, dif)
    if groups is None or reference is not None:
        raise OptionError(
            "No groups are known. Give the responses with group= and reference=, or plan new "
            "groups with groups= and gap= alone, as in eirm.simulate."
        )
    # Large enough that the rounding of the groups' sizes does not show in their shares.
    sizes = draw_groups(groups, 100_000, np.random.default_rng(0)).value_counts()
    gaps = np.r_[0, numbers("gap", 0 if gap is None else gap, (len(sizes) - 1,))]
    pools = [np.arange(len(model.persons))] * len(sizes)
    return ExamGenerator(
        model, sizes.to_dict(), pools, 0, gaps, _dif_by_group(model, dif, len(sizes))
    )


def _with_fitted_groups(
    model: Measurement, labels: pd.Index, codes: Ints, curves: int, dif: PlantedDIF
) -> ExamGenerator:
    pools = [np.flatnonzero(codes == code) for code in range(len(labels))]
    shares = {label: float(len(pool)) for label, pool in zip(labels, pools, strict=True)}
    return ExamGenerator(
        model, shares, pools, curves, np.zeros(len(pools)), _dif_by_group(model, dif, len(pools))
    )


def _dif_by_group(model: Measurement, dif: PlantedDIF, n_groups: int) -> Floats:
    planted = dif_table("dif", dif, "item", model.items, n_groups - 1)
    return np.vstack([np.zeros(len(model.items)), planted])
