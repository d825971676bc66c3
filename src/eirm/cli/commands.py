"""What each command does."""

import re
from argparse import Namespace
from pathlib import Path

import eirm
from eirm.cli.console import Console
from eirm.cli.inputs import (
    account,
    comparison,
    given,
    input_files,
    model_data,
    replication,
    responses_from,
)
from eirm.display import Section, Summary
from eirm.errors import EirmError, OptionError
from eirm.reporting.exporting import check_table_path, export
from eirm.responses import Responses
from eirm.writing import check_page_path, check_path


def demo(args: Namespace, console: Console) -> None:
    """Test the verbal aggression items and their bundles by gender."""
    long = eirm.datasets.verbal_aggression()
    responses = Responses.from_long(long, person="id", item="item", response="r2")
    items = eirm.dif(responses, "Gender", reference="F", anchor="all")
    bundles = eirm.dbf(responses, "Gender", reference="F", bundles="mode")
    columns = ["estimate", "se", "pvalue", "grade", "favors"]
    introduction = (
        f"{responses.n_persons} persons were asked if they would want to, or would in fact, curse,",
        "scold or shout in four frustrating situations. Do women (F) and men (M) who are",
        "equally aggressive overall answer alike?",
        "",
        "Each item is compared with the whole test (--anchor all). The default searches",
        "for the fair items, and warns that two sets fit these data nearly equally well.",
        "Estimates are in logits, positive where men agree more readily. Grade B is a",
        "moderate difference, C a large one.",
    )
    sections = (
        Section(lines=introduction),
        Section(
            f"Items (DIF): {len(items.flagged)} of {responses.n_items} are flagged",
            table=items.table.set_index("item").loc[items.flagged, columns],
        ),
        Section(
            "Bundles (DBF): wanting against doing, one contrast seen from both sides",
            table=bundles.table.set_index("bundle")[columns],
        ),
        Section(
            "On your own data",
            ("  eirm report exam.csv --person id --key key.csv --group gender --reference M",),
        ),
    )
    console.show(Summary("Verbal aggression by gender (De Boeck and Wilson, 2004)", sections))


def fit(args: Namespace, console: Console) -> None:
    """Fit a formula or a named model, print the summary and save what was asked for."""
    outputs = [check_table_path(path) for path in given(args, "output", "abilities").values()]
    outputs += [check_path(path, (".json",)) for path in given(args, "save").values()]
    _refuse_overwriting(args, *outputs)
    if args.bank and args.fixed:
        raise OptionError("Give either bank= or fixed=.")
    options = given(args, "person_weights", "cluster")
    options.update(replication(args))
    options["priors"] = None if args.priors == "none" else "default"
    options["fixed"] = args.bank or dict(args.fixed or ())
    terms = given(args, "family", "link", "nagq", "discrimination", "guessing", "spread", "facets")
    is_named = args.formula.isalnum()
    if is_named and (terms or args.fixed):
        name = next(iter(terms), "fixed")
        raise OptionError(f"{name}= belongs with a formula, not with {args.formula}.")
    console.step("Reading")
    if is_named:
        responses = responses_from(args)
        read = account(responses)
    else:
        data, read = model_data(args)
    console.step("Fitting")
    model = (
        eirm.fit_irt(responses, args.formula.lower(), **options)
        if is_named
        else eirm.fit(args.formula, **data, **terms, **options)
    )
    if not model.converged:
        console.show(model)
        raise EirmError("The fit did not converge, so nothing was saved. Try a simpler model.")
    abilities = model.abilities() if args.abilities else None
    if args.save:
        model.save(args.save)
    if args.abilities:
        export(abilities, args.abilities)
    if args.output:
        table = model.item_table() if is_named else model.estimates.table().rename_axis("term")
        export(table, args.output)
    console.show(f"{read}\n\n{model}")


def score(args: Namespace, console: Console) -> None:
    """Score new persons with a saved model, or tabulate its raw scores."""
    # Only this command needs them.
    from eirm.cli.scoring import form_items, form_values, scored_file
    from eirm.results.scoring.score_table import on_reporting_scale

    _refuse_overwriting(args, *map(check_table_path, given(args, "output").values()))
    if args.at and args.file:
        raise OptionError("at= is for the score table. With a file, its own columns are used.")
    console.step("Reading")
    model, shown = eirm.load(args.model), []
    if args.file is None:
        items, at = form_items(args, model), form_values(args, model)
        title, table = "Score table", model.score_table(args.method, items=items, at=at)
    else:
        table, read = scored_file(args, model)
        title, shown = "Abilities", [read]
    section = Section(table=on_reporting_scale(table, args.scale), notes=(table.attrs["note"],))
    if args.output:
        export(section.table, args.output)
        shown.append(f"Wrote {len(table):,} rows to {args.output}")
    else:
        shown.append(str(Summary(f"{title} ({args.method.upper()})", (section,))))
    console.show("\n\n".join(shown))


def dif(args: Namespace, console: Console) -> None:
    """Test items or bundles, print the summary and save the table."""
    _refuse_overwriting(args, *map(check_table_path, given(args, "output").values()))
    console.step("Reading")
    responses = responses_from(args)
    options = comparison(args, responses)
    options |= given(args, "method", "stages", "adjust", "alpha", "covariates", "matching_score")
    options |= given(args, "along", "span")
    console.step("Testing")
    result = (
        eirm.dbf(responses, **options) if "bundles" in options else eirm.dif(responses, **options)
    )
    shown: list[object] = [account(responses), result]
    if args.cut is not None:
        table = result.consequences(args.cut)
        shown.append(Summary("Without the flagged items", (Section(table=table),)))
    if args.output:
        export(result.table, args.output)
    console.show("\n\n".join(map(str, shown)))


def report(args: Namespace, console: Console) -> None:
    """Write the report, and print its verdict."""
    name = re.sub(r"[^\w.-]+", "_", "-".join([Path(args.file).stem, "by", *args.group]))
    path = args.output or f"{name}.html"
    _refuse_overwriting(
        args, check_page_path(path), *map(check_table_path, given(args, "tables").values())
    )
    console.step("Reading")
    responses = responses_from(args)
    options = comparison(args, responses) | given(args, "cut", "method")
    options |= given(args, "title", "questionnaire", "min_cell")
    if args.labels:
        options["labels"] = dict(args.labels)
    result = eirm.report(responses, inputs=input_files(args), progress=console.step, **options)
    if args.tables:
        export(result.tables, args.tables)
    result.save(path)
    console.show(f"{result}\n\nWrote {' and '.join(filter(None, [path, args.tables]))}")


def _refuse_overwriting(args: Namespace, *outputs: Path) -> None:
    """Refuse, before any work, to write over an input or twice to one file."""
    if len(set(outputs)) < len(outputs):
        raise OptionError(f"Two outputs would go to {outputs[0].name}. Give each its own file.")
    for role, source in input_files(args).items():
        if any(path.exists() and path.samefile(source) for path in outputs):
            raise OptionError(f"{source} holds the {role}. Give the output another name.")
