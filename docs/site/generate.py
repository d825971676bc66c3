"""What the site adds to the pages: navigation, formulas, reference pages and a sample report.

The pages hold no Sphinx directives, so that they can be read in the repository too.
"""

import inspect
import re
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from public_names import (
    ENTRY,
    expand,
    import_paths,
    listed_names,
    methods_of,
    public_names,
    result_classes,
)
from pygments.lexers import TextLexer

import eirm

CONTENTS_PAGES = ("docs/guides", "docs/background", "notebooks/README")
ROW_LINK = re.compile(r"^\| \[(.+?)\]\((\S+)\.(?:md|ipynb)\)", re.MULTILINE)
TOP_LEVEL = [
    "Guides <guides>",
    "Course <../notebooks/README>",
    "API <api>",
    "Background <background>",
    "Changelog <../CHANGELOG>",
]
SAMPLE_REPORT = """
<p><a href="../sample-report.html">Open a sample report</a>, on the verbal aggression data.</p>
"""


def toctree(entries, caption=None):
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["\n```{toctree}", *options, "", *entries, "```\n"])


def with_navigation(text):
    """Put every page that opens a row of a table into the sidebar, under the table's heading."""
    navigation = ""
    for section in text.split("\n## ")[1:]:
        if entries := [f"{title} <{page}>" for title, page in ROW_LINK.findall(section)]:
            navigation += toctree(entries, caption=section.splitlines()[0])
    title, body = text.split("\n", 1)
    return f"{title}\n{navigation}{body}"


def summary_table(names):
    rows = "".join(f"   {name}\n" for name in names)
    table = f"```{{eval-rst}}\n.. autosummary::\n   :nosignatures:\n\n{rows}```\n"
    titles = [name.split(".")[-1] if name.count(".") > 2 else name for name in names]
    return table + toctree(f"{t} <api/{name}>" for t, name in zip(titles, names, strict=True))


def with_summary_tables(text):
    """Turn each list of names into a table of links, and add the names that no list has."""

    def table(entries):
        names = [name for entry in ENTRY.findall(entries[0]) for name in expand(entry)]
        return summary_table([name for name in names if name in public_names()])

    text = re.sub(f"(?:{ENTRY.pattern})+", table, text, flags=re.MULTILINE)
    unlisted = sorted(set(public_names()) - set(listed_names()))
    return f"{text}\n{summary_table(unlisted)}"


def extend_page(app, name, source):
    if name == "docs/index":
        source[0] = source[0].replace("<!-- sample report -->", SAMPLE_REPORT) + toctree(TOP_LEVEL)
    elif name == "docs/api":
        source[0] = with_summary_tables(source[0])
    elif name in CONTENTS_PAGES:
        source[0] = with_navigation(source[0])


def reference_page(name, value):
    module, short_name = name.rsplit(".", 1)
    lines = [name, "=" * len(name), "", f".. currentmodule:: {module}", ""]
    if others := [f"``{path}``" for path in import_paths(value) if path != name]:
        lines += [f"Also available as {' and '.join(others)}.", ""]
    if not inspect.isclass(value):
        lines += [f".. autofunction:: {short_name}"]
    elif issubclass(value, BaseException):
        lines += [f".. autoexception:: {short_name}", "   :show-inheritance:"]
    else:
        hidden_signature = "()" if value in result_classes() else ""
        lines += [f".. autoclass:: {short_name}{hidden_signature}", "   :members:"]
        lines += ["   :inherited-members: int, str, tuple, dict, Mapping, Enum"]
        if methods := methods_of(value):
            lines += ["", "   .. rubric:: Methods", "", "   .. autosummary::"]
            lines += ["      :nosignatures:", ""]
            lines += [f"      {method}" for method in methods]
    return "\n".join(lines) + "\n"


def write_reference(app):
    folder = Path(app.srcdir, "docs", "api")
    folder.mkdir(exist_ok=True)
    pages = {folder / f"{n}.rst": reference_page(n, value) for n, value in public_names().items()}
    for path in set(folder.glob("*.rst")) - set(pages):
        path.unlink()
    for path, text in pages.items():
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")


def write_extra_pages(app, error):
    if error is not None:
        return
    redirect = '<!doctype html><meta http-equiv="refresh" content="0; url=docs/index.html">\n'
    Path(app.outdir, "index.html").write_text(redirect, encoding="utf-8")
    long = eirm.datasets.verbal_aggression()
    responses = eirm.Responses.from_long(long, person="id", item="item", response="r2")
    path = Path(app.outdir, "sample-report.html")
    wording = {"labels": {"F": "women", "M": "men"}, "questionnaire": True}
    eirm.report(responses, "Gender", reference="F", bundles="mode", path=path, **wording)


def mathml(node, display):
    # Browsers put space around these only if they are marked as operators.
    latex = re.sub(r"\\(log|exp)\b", r"\\operatorname{\1}", node.astext())
    return convert(latex, display=display).replace("<mi>&#x0007E;</mi>", "<mo>&sim;</mo>")


def inline_formula(translator, node):
    translator.body.append(mathml(node, "inline"))
    raise nodes.SkipNode


def displayed_formula(translator, node):
    translator.body.append(f'<div class="formula">{mathml(node, "block")}</div>')
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (inline_formula, None), (displayed_formula, None))
    app.add_lexer("output", TextLexer)
    app.connect("builder-inited", write_reference)
    app.connect("source-read", extend_page)
    app.connect("build-finished", write_extra_pages)
    return {"parallel_read_safe": True}
