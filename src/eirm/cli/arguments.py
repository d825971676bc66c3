"""The commands and their options. An option has the name of the library's argument."""

import argparse
import re
from collections.abc import Callable, Container
from typing import NoReturn, TypeAlias

from eirm.version import __version__

_AddOption: TypeAlias = Callable[..., argparse.Action]

_TABLE_KINDS = ".csv, .xlsx, .md or .tex"
_FIT_EXAMPLES = """\
examples:
  eirm fit long.csv "correct ~ 0 + item + gender + (1|id)"
  eirm fit wide.csv "response ~ 0 + item + gender + (1|person)" --items Q1:Q40
  eirm fit exam.csv 2pl --person id --key key.csv --save bank.json
  eirm fit next.csv 2pl --person id --key next-key.csv --bank bank.json

A wide file offers the columns person, item and response, beside its own."""
_SCORE_EXAMPLES = """\
examples:
  eirm score bank.json new.csv --person id --key key.csv -o abilities.csv
  eirm score bank.json --scale 500,100

Without FILE, it gives the table from raw scores to abilities."""
_DIF_EXAMPLES = """\
examples:
  eirm dif exam.csv --person id --key key.csv --group gender --reference M
  eirm dif exam.csv --items Q1:Q40 --group gender --reference M --method eirm,mh
  eirm dif exam.csv --items Q1:Q40 --along age --span 20 60
  eirm dif exam.csv --item-properties items.csv --bundles content --group gender --reference M"""
_REPORT_EXAMPLES = """\
examples:
  eirm report exam.csv --person id --key key.csv --group gender --reference M
  eirm report survey.csv --person id --item-properties items.csv --bundles content \\
      --group gender --reference M --person-weights weight --cluster school"""


class _CommandParser(argparse.ArgumentParser):
    """A parser whose errors are one line, like the command's other errors."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"eirm: error: {' '.join(message.split())}. See '{self.prog} --help'.\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    parser = _CommandParser(
        prog="eirm",
        description="Explanatory item response models and test fairness.",
        epilog="Start with 'eirm demo'. 'eirm COMMAND --help' has options and examples.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"eirm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(
        name: str, usage: str, purpose: str, examples: str | None = None
    ) -> argparse.ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        return commands.add_parser(
            name,
            help=purpose,
            description=description,
            usage=f"%(prog)s {usage}",
            epilog=examples,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    compared = "FILE --group COLUMN --reference LABEL [options]"
    command("demo", "", "show DIF and DBF in the verbal aggression data")
    _fit(command("fit", "FILE FORMULA [options]", "fit a model from a formula", _FIT_EXAMPLES))
    scoring = "score new persons with a saved model"
    _score(command("score", "MODEL [FILE] [options]", scoring, _SCORE_EXAMPLES))
    _dif(command("dif", compared, "test items or bundles for DIF", _DIF_EXAMPLES))
    _report(command("report", compared, "write a fairness report in HTML", _REPORT_EXAMPLES))
    return parser


def in_flags(message: str, options: Container[str]) -> str:
    """Respell the library's arguments in a message as options of the command.

    >>> in_flags("Pass key_row=, header=False or cut=0.6.", ["key_row", "header", "cut"])
    'Pass --key-row, --no-header or --cut 0.6.'
    """

    def flag(match: re.Match[str]) -> str:
        name, switch, value = match.groups()
        if name is None or name not in options:
            return match[0]
        prefix = "--no-" if switch == "False" else "--"
        space = " " if value and not switch else ""
        return f"{prefix}{name.replace('_', '-')}{space}"

    # The first alternative passes over quoted text, which is the user's own.
    pattern = r"""(?<!\w)'[^']*'|\b([a-z_]+)=(True|False)?(?=([\w"'\[])?)"""
    return re.sub(pattern, flag, message)


def _fit(parser: argparse.ArgumentParser) -> None:
    _file(parser)
    formula = "as in lme4, in quotes; or 1pl, 2pl, 3pl, grm or gpcm"
    parser.add_argument("formula", metavar="FORMULA", help=formula)
    model = parser.add_argument_group("model")
    add = model.add_argument
    add("--family", metavar="NAME", help="binomial (default), poisson, adjacent or cumulative")
    add("--link", metavar="NAME", help="logit, probit or cloglog; log for counts")
    add("--discrimination", metavar="TERMS", help='of the slopes; "0 + item" gives the 2PL')
    add("--guessing", type=_number_or_terms, metavar="TERMS", help="of guessing, or its chance")
    add("--spread", metavar="TERMS", help="the person properties that explain the ability SD")
    add("--priors", choices=["default", "none"], help="BILOG's are the default with guessing")
    hold = "hold a parameter, as in 'sd(id)=1'; may be repeated"
    add("--fixed", action="append", type=_held_value, metavar="LABEL=VALUE", help=hold)
    add("--bank", metavar="FILE", help="hold the items of a saved model or of a table")
    _list(add, "--facets", "COLUMNS", "what belongs to neither persons nor items, such as raters")
    add("--nagq", type=int, metavar="N", help="quadrature nodes; 1 is lme4's Laplace fit")
    _sampling(add)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help=f"save the coefficients as {_TABLE_KINDS}")
    add("--abilities", metavar="FILE", help="save each person's ability, in the same formats")
    add("--save", metavar="FILE", help="save the model as .json, for score and --bank")
    _reading(parser)


def _score(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that 'eirm fit --save' wrote")
    parser.add_argument("file", nargs="?", metavar="FILE", help="the new responses")
    add = parser.add_argument_group("output").add_argument
    add("--method", choices=["eap", "map", "wle"], default="eap", help="(default: eap)")
    add("--scale", type=_parts, metavar="ORIGIN,UNIT", help="a reporting scale, such as 500,100")
    _pairs(add, "--at", "COLUMN=VALUE", "the group or the facet's level of a score table")
    add("-o", "--output", metavar="FILE", help=f"save the scores as {_TABLE_KINDS}")
    _reading(parser)


def _dif(parser: argparse.ArgumentParser) -> None:
    _file(parser)
    add = _comparison(parser, "in place of single items", groups_required=False)
    add("--along", metavar="COLUMN", help="a number, such as age, in place of the groups")
    spanning = "the rise that is graded: LOW HIGH, or a width (default: 10th to 90th percentile)"
    add("--span", nargs="+", type=float, metavar="VALUE", help=spanning)
    methods = "eirm (default), sibtest, crossing_sibtest, mh, std, logistic or irt_lr"
    _list(add, "--method", "NAMES", f"{methods}; several, with commas, are set side by side")
    add("--stages", type=int, metavar="N", help="the most stages of the search for an anchor")
    add("--adjust", metavar="NAME", help="of p-values: bh (default), holm, bonferroni or none")
    add("--alpha", type=float, metavar="P", help="the level of the tests (default 0.05)")
    _list(add, "--covariates", "COLUMNS", "predictors of ability")
    add("--matching-score", metavar="COLUMN", help="a score to match on, in place of an anchor")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help=f"save the full table as {_TABLE_KINDS}")
    _reading(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    _file(parser)
    add = _comparison(parser, "as well as single items")
    _list(
        add, "--method", "NAMES", "your own rule, such as mh: the first one's grades are the flags"
    )
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help="the report (default: FILE-by-GROUP.html, here)")
    add("--tables", metavar="FILE", help=f"also save the report's tables as {_TABLE_KINDS}")
    add("--title", metavar="TEXT", help="the report's heading")
    naming = "name the groups, as in 0=boys,1=girls; may be repeated"
    add("--labels", action="extend", type=_labels, metavar="GROUP=NAME", help=naming)
    wording = "say 'agree more', not 'did better' (default: for a rating scale)"
    add("--questionnaire", action=argparse.BooleanOptionalAction, help=wording)
    add("--min-cell", type=int, metavar="N", help="hide figures on fewer persons (default 10)")
    _reading(parser)


def _file(parser: argparse.ArgumentParser) -> None:
    kinds = "CSV or other text, Excel, SPSS, Stata, SAS, Parquet or R data"
    parser.add_argument("file", metavar="FILE", help=f"the responses: {kinds}")


def _comparison(
    parser: argparse.ArgumentParser, with_bundles: str, groups_required: bool = True
) -> _AddOption:
    group = parser.add_argument_group("comparison")
    add = group.add_argument
    grouping = "the column with each person's group; repeat it to cross several"
    add("--group", action="append", required=groups_required, metavar="COLUMN", help=grouping)
    compared = "the group to compare the others with; 'pooled' compares each with all the rest"
    add("--reference", required=groups_required, metavar="LABEL", help=compared)
    add("--focal", action="append", metavar="LABEL", help="may be repeated (default: all others)")
    add("--anchor", metavar="ITEMS", help="the items taken to be fair: auto (default), all or some")
    add("--cut", type=float, metavar="SCORE", help="the pass mark: points, or a share below 1")
    either = group.add_mutually_exclusive_group().add_argument
    either("--bundles", metavar="PROPERTY", help=f"test an item property's bundles {with_bundles}")
    _pairs(either, "--bundle", "NAME=ITEMS", "or list each bundle, as in algebra=1,6-14")
    _sampling(add)
    return add


def _sampling(add: _AddOption) -> None:
    add("--person-weights", "--weights", metavar="COLUMN", help="sampling weights")
    add("--cluster", metavar="COLUMN", help="such as the school, for the errors")
    add("--replicates", metavar="COLUMNS", help="replicate weights, such as 'W_FSTURWT*'")
    add("--zone", metavar="COLUMN", help="or make them from zones, such as JKZONE")
    add("--half", metavar="COLUMN", help="the half of its zone, such as JKREP")
    add("--fay", type=float, metavar="K", help="Fay's coefficient, which is 0.5 in PISA")
    add("--replicate-method", choices=["jk1", "jk2", "jk2-full", "brr"], help="with zones: jk2")
    add("--replicate-scale", type=float, metavar="FACTOR", help="on the sum of squares")


def _reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add("--person", action="append", metavar="COLUMN", help="the id; repeat it for a compound id")
    add("--items", metavar="ITEMS", help="Q1:Q40, 'Q*' or a list (default: the key's or table's)")
    add("--item", metavar="COLUMN", help="in a long file, the column that names the item")
    add("--response", metavar="COLUMN", help="in a long file, the column with the response")
    add("--position", metavar="COLUMN", help="in a long file, the presented order")
    _list(add, "--response-properties", "COLUMNS", "in a long file, those of single responses")
    add("--item-properties", metavar="FILE", help="a table with a row per item")
    add("--person-properties", metavar="FILE", help="a table with a row per person")

    add = parser.add_argument_group("scoring").add_argument
    add("--key", metavar="KEY", help="a file with the columns item and key, or letters: ABCD")
    add("--key-row", metavar="ID", help="the row that holds the key; one called KEY is found")
    add("--options", metavar="OPTIONS", help="the options of the items, such as ABCDE")
    add("--form", metavar="COLUMN", help="each person's form, for a key with forms")
    add("--arranged", metavar="HOW", help="with forms, the columns are by_position or by_item")
    add("--max-score", type=int, metavar="N", help="the highest score on an item")
    _list(add, "--coding", "LABELS", "the labels of the scores 0, 1, ..., as in never,rarely,often")
    _list(add, "--omitted", "CODES", "codes for no answer, such as 0 or 9,99; scored wrong")
    _list(add, "--not-reached", "CODES", "codes for items not reached; scored wrong")
    _list(add, "--multiple", "CODES", "codes for several marks; scored wrong")
    _list(add, "--not-presented", "CODES", "codes for items not given, '' for blanks; not scored")
    _pairs(add, "--policy", "STATE=HOW", "change a treatment, as in not_reached=missing")

    add = parser.add_argument_group("file format, where it is not recognized").add_argument
    add("--sheet", metavar="NAME", help="the sheet of a workbook, or the object of an R file")
    add("--separator", type=_separator, metavar="CHAR", help="between fields; 'tab' for a tab")
    add("--decimal", metavar="CHAR", help="the decimal mark")
    add("--encoding", metavar="NAME", help="such as cp1250")
    add("--quote", metavar="CHAR", help="the quotation mark; '' if such marks are plain text")
    add("--skip", type=_skip, metavar="N", help="rows above the header, or a list from 0: [1,2]")
    add("--no-header", dest="header", action="store_const", const=False, help="columns are V1, ...")
    add("--layout", metavar="FIELDS", help="of fixed width, as in id:1-8,sex:9,answers:10-49")
    add("--answers", metavar="COLUMN", help="a column with one string of answers per person")
    add("--pad", action="store_const", const=True, help="short answer strings end in blanks")


def _list(add: _AddOption, flag: str, metavar: str, purpose: str) -> None:
    add(flag, action="extend", type=_parts, metavar=metavar, help=purpose)


def _pairs(add: _AddOption, flag: str, metavar: str, purpose: str) -> None:
    add(flag, action="append", type=_pair, metavar=metavar, help=f"{purpose}; may be repeated")


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected a name, '=' and a value, not {text!r}")
    return name.strip(), value.strip()


def _held_value(text: str) -> tuple[str, float]:
    label, _, value = text.rpartition("=")
    try:
        return label.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a label, '=' and a number, not {text!r}"
        ) from None


def _number_or_terms(text: str) -> float | str:
    """Read "0.25" as a chance. "1" is no chance, but the formula of a common one."""
    return float(text) if re.fullmatch(r"0|-?\d*\.\d+", text.strip()) else text


def _skip(text: str) -> int | list[int]:
    if not re.fullmatch(r"\[?\d+(, ?\d+)*\]?", text):
        raise argparse.ArgumentTypeError(f"expected a number or a list such as [1,2], not {text!r}")
    return int(text) if text.isdecimal() else [int(row) for row in re.findall(r"\d+", text)]


def _labels(text: str) -> list[tuple[str, str]]:
    """Split only at a comma that starts another pair, so that a name may hold commas."""
    return [_pair(part) for part in re.split(r",(?=[^,=]+=)", text)]


def _separator(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text
