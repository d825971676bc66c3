"""Run the examples of the README and the manual, and check the outputs that the pages show.

    python .ci/examples.py [PAGE ...]             # fail if a page shows something untrue
    python .ci/examples.py --update [PAGE ...]    # write the true outputs into the pages

The examples of a page run in order, in one empty folder.

- Under a ``python`` block stands an ``output`` block, with what the code prints, its warnings
  and the value of its last expression. Then comes an image for each figure that it draws.
- In a ``console`` block, a line that starts with ``$`` is a command, and its output follows it.
- An example that is meant to end in an error says so in a comment, ``# fails``.
- Blocks of any other language, such as ``py`` or ``sh``, are not run.
"""

import argparse
import ast
import contextlib
import difflib
import io
import os
import re
import subprocess
import sys
import tempfile
import warnings
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.ticker import FixedLocator
from PIL import Image, PngImagePlugin

import eirm

ROOT = Path(__file__).resolve().parent.parent
IMAGES = ROOT / "docs" / "images" / "examples"
TABLE_STYLE = ("display.precision", 3, "display.width", 100, "display.max_columns", None)
MEANT_TO_FAIL = "# fails"

EXAMPLE = re.compile(
    r"^```(?P<language>python|console)\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```output\n(?P<output>(?s:.*?))^```\n)?"
    r"(?P<images>(?:\n!\[.*\]\(\S*images/examples/\S+\)\n)*)",
    re.MULTILINE,
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.MULTILINE)
# Where a search stops, and after how many steps, can turn on the last bit of a sum.
SEARCH = re.compile(r"(?<=converged) after \d+ evaluations? \(.*?\)")
NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?|-?\d+e[-+]\d+)")


def same_number(shown, true):
    """Allow the rounding noise between builds of BLAS, and no change that a reader would notice."""
    first, second = Decimal(shown), Decimal(true)
    size = max(abs(first), abs(second))
    last_digit = Decimal(10) ** min(first.as_tuple().exponent, second.as_tuple().exponent)
    rounding = min(last_digit, max(size, 1) / 1000)
    return size < 1e-12 or abs(first - second) <= max(rounding, size / 100_000)


def same_text(shown, true):
    """Compare words and whole numbers exactly and decimals by `same_number`; ignore spacing."""
    first, second = (NUMBER.split(SEARCH.sub("", text)) for text in (shown, true))
    if len(first) != len(second):
        return False
    words = zip(first[::2], second[::2], strict=True)
    numbers = zip(first[1::2], second[1::2], strict=True)
    return all(a.split() == b.split() for a, b in words) and all(same_number(*n) for n in numbers)


def figure_contents(figure):
    """Describe a figure by its words and its data, since its pixels depend on the fonts."""
    lines = [text.get_text() for text in figure.texts]
    for axes in figure.axes:
        lines += [axes.get_title(side) for side in ("left", "center", "right")]
        lines += [axes.get_xlabel(), axes.get_ylabel(), *axes.get_legend_handles_labels()[1]]
        lines += sorted(text.get_text() for text in axes.texts)
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_locator(), FixedLocator):
                lines += [label.get_text() for label in axis.get_ticklabels()]
        points = [line.get_xydata() for line in axes.lines]
        points += [collection.get_offsets() for collection in axes.collections]
        points += [path.vertices for shapes in axes.collections for path in shapes.get_paths()]
        points += [p.get_patch_transform().transform(p.get_path().vertices) for p in axes.patches]
        points += [image.get_array() for image in axes.images]
        for values in points:
            values = np.ma.masked_invalid(values).compressed()
            if values.size:
                lines.append(f"{values.mean():.3f} {values.std():.3f}")
    return "\n".join(lines)


def stored_contents(path):
    if not path.exists():
        return ""
    with Image.open(path) as image:
        return image.text.get("Contents", "")


def save_figure(figure, contents, path):
    """Write a small PNG that carries the description by which it is checked."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90, bbox_inches="tight", facecolor="white")
    description = PngImagePlugin.PngInfo()
    description.add_text("Contents", contents, zip=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    image.save(path, optimize=True, pnginfo=description)


def execute(code, filename, namespace):
    """Run code as a notebook cell, and return the value of its last expression."""
    tree = ast.parse(code, filename)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, filename, "exec"), namespace)
    if last is None:
        return None
    return eval(compile(ast.Expression(last.value), filename, "eval"), namespace)


def print_warning(message, category, *location):
    print(f"{category.__name__}: {message}")


def run_python(code, filename, namespace):
    """Return the text that a block shows and the figures that it draws."""
    printed, value, failed = io.StringIO(), None, False
    with contextlib.redirect_stdout(printed), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("always", eirm.EirmWarning)
        warnings.showwarning = print_warning
        try:
            value = execute(code, filename, namespace)
        except eirm.EirmError as error:
            if MEANT_TO_FAIL not in code:
                raise
            failed = True
            print(f"{type(error).__name__}: {error}")
        figures = [plt.figure(number) for number in plt.get_fignums()]
        if isinstance(value, Artist):
            if value.figure not in figures:
                figures.append(value.figure)
        elif value is not None:
            print(repr(value))
    plt.close("all")
    if MEANT_TO_FAIL in code and not failed:
        sys.exit(f"{filename}: this example was meant to fail:\n{code.strip()}")
    return printed.getvalue(), figures


def run_console(block):
    """Return the block with each command followed by its true output."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    transcript = ""
    for command in COMMAND.findall(block):
        process = subprocess.run(
            ["bash", "-c", command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env={**os.environ, "PATH": path, "COLUMNS": "100", "PYTHONUNBUFFERED": "1"},
        )
        if (process.returncode != 0) != (MEANT_TO_FAIL in command):
            sys.exit(f"$ {command}{process.stdout}ended with status {process.returncode}")
        transcript += f"$ {command}{trimmed(process.stdout)}"
    return transcript


def trimmed(text):
    return "".join(line.rstrip() + "\n" for line in text.strip("\n").splitlines())


class Page:
    """One run through the examples of a page, which collects what the page gets wrong."""

    def __init__(self, path, update):
        self.path, self.update = path, update
        self.text = path.read_text(encoding="utf-8")
        self.namespace = {"__name__": "__main__"}
        self.images, self.problems = [], []

    def run(self):
        """Return the page with true outputs. What was true stays, so that diffs are small."""
        plt.close("all")  # whatever was drawn before is not this page's
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            pd.option_context(*TABLE_STYLE),
            np.printoptions(precision=3, legacy="1.25"),
        ):
            text = EXAMPLE.sub(self.true_example, self.text)
        for path in IMAGES.glob(f"{self.path.stem.lower()}-[0-9]*.png"):
            if path not in self.images:
                self.problems.append(f"{self.path}: no example draws {path.name}")
                if self.update:
                    path.unlink()
        return text

    def true_example(self, example):
        line = self.text.count("\n", 0, example.start("code"))
        code = example["code"]
        if example["language"] == "console":
            transcript = self.true_text(code, run_console(code), line)
            return f"```console\n{transcript}```\n"
        # The padding makes a traceback give the page's own line numbers.
        printed, figures = run_python("\n" * line + code, str(self.path), self.namespace)
        output = self.true_text(example["output"] or "", trimmed(printed), line)
        text = f"```python\n{code}```\n"
        if output:
            text += f"\n```output\n{output}```\n"
        return text + self.true_images(example["images"], figures, line)

    def true_text(self, shown, true, line):
        if same_text(shown, true):
            return shown
        changes = difflib.unified_diff(
            shown.splitlines(), true.splitlines(), "shown", "true", lineterm="", n=1
        )
        self.problems.append("\n".join([f"{self.path}:{line}: untrue output", *changes]))
        return true

    def true_images(self, shown, figures, line):
        captions, links = iter(re.findall(r"!\[(.*)\]", shown)), ""
        for figure in figures:
            path = IMAGES / f"{self.path.stem.lower()}-{len(self.images) + 1}.png"
            self.images.append(path)
            contents = figure_contents(figure)
            if not path.exists() or not same_text(stored_contents(path), contents):
                self.problems.append(f"{self.path}:{line}: {path.name} is not what is drawn")
                if self.update:
                    save_figure(figure, contents, path)
            caption = next(captions, "The figure that the code above draws.")
            links += f"\n![{caption}]({Path(os.path.relpath(path, self.path.parent)).as_posix()})\n"
        return self.true_text(shown, links, line)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    everything = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    parser.add_argument("pages", nargs="*", type=Path, default=everything)
    parser.add_argument("--update", action="store_true", help="write the true outputs")
    arguments = parser.parse_args()
    plt.switch_backend("Agg")
    untrue = []
    for path in arguments.pages:
        page = Page(path.resolve(), arguments.update)
        text = page.run()
        if not page.problems:
            print(f"{path.name}: {len(EXAMPLE.findall(text))} examples are true", flush=True)
        elif arguments.update:
            path.write_text(text, encoding="utf-8")
            print(f"{path.name}: updated; read the text around the new outputs", flush=True)
        else:
            print(*page.problems, sep="\n", flush=True)
            untrue.append(os.path.relpath(path))
    if untrue:
        sys.exit(f"To refresh the outputs: python .ci/examples.py --update {' '.join(untrue)}")


if __name__ == "__main__":
    main()
