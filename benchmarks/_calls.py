"""Every public call, through each of its interfaces, on an exam of any size."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cached_property, partial
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import eirm
from eirm.cli import main
from eirm.reporting import export

BY_GROUP = {"group": "group", "reference": "reference"}
RASCH = "response ~ 0 + item + group + ses + (1|person)"
_COLUMNS = {"person": "person", "item": "item", "response": "response"}
_SCORED = {"model": "pcm", "max_scores": 3}
_SERIAL = {"seed": 1, "n_jobs": 1, "progress": False}


class Exam:
    """A simulated exam in every shape, with the results that later calls take; each made once."""

    def __init__(self, folder: Path, n_persons: int, n_items: int, **options: Any) -> None:
        self.folder, self.n_persons, self.n_items = folder, n_persons, n_items
        self.options = {"groups": 0.35, "gap": -0.3, "bundles": 4, "seed": 29} | options
        self.options |= {"covariates": {"ses": 0.25}, "dif": {2: 0.5, 7: -0.7}}

    def simulate(self) -> eirm.Responses:
        return eirm.simulate(self.n_persons, self.n_items, **self.options)

    @cached_property
    def responses(self) -> eirm.Responses:
        return self.simulate()

    @cached_property
    def bundles(self) -> dict[str, list[str]]:
        return self.responses.bundles("bundle")

    @cached_property
    def _persons(self) -> pd.DataFrame:
        ids = [f"S{n:08x}" for n in np.random.default_rng(1).permutation(self.n_persons)]
        table = self.responses.person_properties[["group", "ses"]].reset_index(drop=True)
        return table.assign(person=ids, group=table["group"].astype(str), ses=table["ses"].round(4))

    @cached_property
    def wide(self) -> pd.DataFrame:
        scores = pd.DataFrame(self.responses.scores, columns=self.responses.items)
        return self._persons.join(scores.where(scores >= 0))

    @cached_property
    def long(self) -> pd.DataFrame:
        """Text ids, items and groups in shuffled rows; `seconds` differs on every row."""
        rng, scores = np.random.default_rng(2), self.responses.scores
        person, item = np.divmod(rng.permutation(np.flatnonzero(scores >= 0)), self.n_items)
        rows = self._persons.iloc[person].reset_index(drop=True)
        return rows.assign(
            item=self.responses.items[item],
            response=scores[person, item],
            seconds=rng.normal(size=len(rows)).round(6),
        )

    @cached_property
    def nested(self) -> pd.DataFrame:
        """The long frame with schools of 20, jackknife zones and halves, weights and testlets."""
        number, item = (pd.factorize(self.long[name], sort=True)[0] for name in ("person", "item"))
        school = number // 20
        return self.long.assign(
            school=school,
            zone=school // 2 % 10,
            half=school % 2,
            weight=1 + number % 3,
            testlet=item // 4,
        )

    @cached_property
    def scored(self) -> eirm.Responses:
        """The same design with four scores."""
        return eirm.simulate(self.n_persons, self.n_items, **self.options | _SCORED)

    @cached_property
    def model_file(self) -> str:
        path = str(self.folder / f"model-{self.n_persons}-{self.n_items}.json")
        self.model.save(path)
        return path

    @cached_property
    def wide_file(self) -> str:
        return self._saved(self.wide, "wide")

    @cached_property
    def long_file(self) -> str:
        return self._saved(self.long.drop(columns="seconds"), "long")

    def _saved(self, frame: pd.DataFrame, shape: str) -> str:
        path = self.folder / f"{shape}-{self.n_persons}-{self.n_items}.csv"
        frame.to_csv(path, index=False)
        return str(path)

    @cached_property
    def model(self) -> Any:
        return eirm.fit("response ~ 0 + item + group + (1|person)", self.responses)

    @cached_property
    def smaller(self) -> Any:
        return eirm.fit("response ~ 0 + item + (1|person)", self.responses)

    @cached_property
    def irt(self) -> Any:
        return eirm.fit_irt(self.responses, "2pl")

    @cached_property
    def dif(self) -> Any:
        return eirm.dif(self.responses, **BY_GROUP, method=["eirm", "mh"])

    @cached_property
    def mh(self) -> Any:
        return eirm.dif(self.responses, **BY_GROUP, method="mh", anchor="all")

    @cached_property
    def dbf(self) -> Any:
        return eirm.dbf(self.responses, **BY_GROUP, bundles=self.bundles)

    @cached_property
    def scree(self) -> Any:
        return eirm.scree(self.responses, replications=20)

    @cached_property
    def trend(self) -> Any:
        return _trend(self.mh)

    @cached_property
    def power(self) -> Any:
        return _power(self)


class Call(NamedTuple):
    """`prepare` makes a call's input, untimed, and returns the call."""

    name: str
    interface: str
    prepare: Callable[[Exam], Callable[[], Any]]


def _call(name: str, interface: str, source: str, function: Any, **options: Any) -> Call:
    """Apply a function to one attribute of an exam."""
    return Call(name, interface, lambda exam: partial(function, getattr(exam, source), **options))


def _on_responses(name: str, function: Any, **options: Any) -> Call:
    return _call(name, "Responses", "responses", function, **options)


def _plot(name: str, source: str, **options: Any) -> Call:
    def draw(result: Any) -> None:
        figure = Figure()
        getattr(eirm.plots, name)(result, figure.subplots(), **options)
        figure.savefig(io.BytesIO(), format="png")

    return _call(f"plots.{name}", "result", source, draw)


def _curves(exam: Exam) -> Callable[[], Any]:
    return _plot("item_curves", "irt", item=exam.responses.items[2]).prepare(exam)


def _command(name: str, shape: str, *words: str) -> Call:
    """Run a command in this process: start-up has a table of its own."""

    def prepare(exam: Exam) -> Callable[[], None]:
        output = exam.folder / ("out.html" if name == "report" else "out.csv")
        return partial(_run, name, getattr(exam, f"{shape}_file"), *words, "-o", str(output))

    return Call(f"eirm {name}", f"command, {shape} CSV", prepare)


def _score_command(exam: Exam) -> Callable[[], None]:
    output = str(exam.folder / "out.csv")
    return partial(
        _run, "score", exam.model_file, exam.wide_file, "--person", "person", "-o", output
    )


def _of_model(name: str, *arguments: Any, source: str = "model", **options: Any) -> Call:
    """Call a method of a copy of a result, which has kept nothing from an earlier call."""
    method = methodcaller(name, *arguments, **options)
    return _call(name, "result", source, lambda result: method(replace(result)))


def _on_nested(name: str, formula: str, **options: Any) -> Call:
    return _call(f"fit, {name}", "long frame", "nested", partial(eirm.fit, formula), **options)


def _run(*words: str) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        if main(words):
            raise RuntimeError(errors.getvalue())


def _anova(*models: Any) -> Any:
    return eirm.anova(*map(replace, models))


def _trend(result: Any) -> Any:
    return eirm.difficulty_dif(result, null_model="2pl", replications=40, **_SERIAL)


def _power(exam: Exam) -> Any:
    size = {"n_persons": exam.n_persons, "n_items": exam.n_items}
    return eirm.power(**size, dif={2: 0.5}, method="mh", replications=20, **_SERIAL)


def _report(exam: Exam) -> Callable[[], Any]:
    return partial(eirm.report, exam.responses, **BY_GROUP, path=exam.folder / "report.html")


_WIDE = {"person": "person", "items": "item*"}
_WIDE_FLAGS = ("--person", "person", "--items", "item*")
_LONG_FLAGS = ("--person", "person", "--item", "item", "--response", "response")
_GROUP_FLAGS = ("--group", "group", "--reference", "reference")
_METHODS = ("eirm", "mh", "std", "sibtest", "crossing_sibtest", "logistic", "irt_lr")
_ROW_LEVEL = "response ~ 0 + item + seconds + (1|person)"
_CROSSED = "response ~ group + ses + (1|person) + (1|item)"
_BY_ITEM = "response ~ 0 + item + group + (1|person)"
_SLOPES = {"discrimination": "0 + item"}
_JACKKNIFE = {"person_weights": "weight", "replicates": eirm.Replicates.jackknife("zone", "half")}

CALLS = [
    Call("simulate", "options", lambda exam: exam.simulate),
    _call("simulate", "result", "model", eirm.simulate, seed=1),
    _call("Responses", "wide frame", "wide", eirm.Responses.from_wide, **_WIDE),
    _call("Responses", "long frame", "long", eirm.Responses.from_long, **_COLUMNS),
    _call("read_responses", "wide CSV", "wide_file", eirm.read_responses, **_WIDE),
    _call("read_responses", "long CSV", "long_file", eirm.read_responses, **_COLUMNS),
    _on_responses("to_long", eirm.Responses.to_long),
    _on_responses("fit", partial(eirm.fit, RASCH)),
    _call("fit", "long frame", "long", partial(eirm.fit, RASCH)),
    _call("fit, row-level covariate", "long frame", "long", partial(eirm.fit, _ROW_LEVEL)),
    _on_responses("fit, crossed", partial(eirm.fit, _CROSSED)),
    _on_nested("schools", f"{_BY_ITEM} + (1|school)"),
    _on_nested("testlets", f"{_BY_ITEM} + (1|person:testlet)"),
    _on_nested("10 replicates", _BY_ITEM, **_JACKKNIFE),
    _on_responses("fit, 2PL regression", partial(eirm.fit, RASCH), **_SLOPES),
    _call("fit, 2PL regression", "long frame", "long", partial(eirm.fit, RASCH), **_SLOPES),
    _on_responses("fit, moderated", partial(eirm.fit, RASCH), discrimination="0 + item + ses"),
    Call("anova", "result", lambda exam: partial(_anova, exam.smaller, exam.model)),
    _of_model("abilities"),
    _of_model("predict"),
    _of_model("predict", interval=0.95)._replace(name="predict, intervals"),
    _of_model("drop1"),
    _of_model("marginal_means", "group", scale="response"),
    _of_model("marginal_effects", "group"),
    _of_model("plausible_values", 5, seed=1),
    _of_model("score_table"),
    Call("save", "result", lambda exam: partial(exam.model.save, exam.folder / "saved.json")),
    _call("load", "file", "model_file", eirm.load),
    Call("drift", "Responses", lambda exam: partial(eirm.drift, exam.smaller, exam.responses)),
    _call("fit_irt, graded", "Responses", "scored", eirm.fit_irt, model="grm"),
    _on_responses("fit_irt, 2PL", eirm.fit_irt),
    _on_responses("fit_irt, 3PL", eirm.fit_irt, model="3pl"),
    *(_on_responses(f"dif, {name}", eirm.dif, **BY_GROUP, method=name) for name in _METHODS),
    _call("dif, scores 0 to 3", "Responses", "scored", eirm.dif, **BY_GROUP),
    _on_responses("dif, along a covariate", eirm.dif, along="ses"),
    _of_model("dtf", source="dif"),
    _on_responses("dbf", eirm.dbf, **BY_GROUP, bundles="bundle"),
    _call("difficulty_dif, 40 replications", "result", "mh", _trend),
    Call("power, 20 replications", "options", lambda exam: partial(_power, exam)),
    _on_responses("item_analysis", eirm.item_analysis, **BY_GROUP),
    _on_responses("cfa", eirm.cfa),
    _on_responses("scree", eirm.scree),
    _call("item_fit", "result", "irt", eirm.item_fit),
    _call("person_fit", "result", "irt", eirm.person_fit),
    _call("q3", "result", "irt", eirm.q3),
    Call("report", "Responses", _report),
    Call("export", "result", lambda exam: partial(export, exam.dif.table, exam.folder / "t.xlsx")),
    _command("fit", "wide", RASCH, *_WIDE_FLAGS),
    _command("fit", "long", RASCH),
    Call("eirm score", "command, wide CSV", _score_command),
    _command("dif", "wide", *_WIDE_FLAGS, *_GROUP_FLAGS),
    _command("dif", "long", *_LONG_FLAGS, *_GROUP_FLAGS),
    _command("report", "wide", *_WIDE_FLAGS, *_GROUP_FLAGS),
    *(_plot(name, "model") for name in ("abilities", "coefficients", "ranef", "wright_map")),
    _plot("information", "irt"),
    Call("plots.item_curves", "result", _curves),
    *(_plot(name, name) for name in ("dif", "dbf", "scree", "power")),
    _plot("agreement", "dif"),
    _plot("anchors", "dif", method="eirm"),
    _plot("difficulty_dif", "trend"),
]
