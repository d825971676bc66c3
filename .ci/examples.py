"""Run the python blocks of the README and the manual, each page in order in an empty folder."""

import contextlib
import io
import re
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib

ROOT = Path(__file__).resolve().parent.parent


def run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block in blocks:
            # The padding makes a traceback give the page's own line numbers.
            code = "\n" * text.count("\n", 0, block.start(1)) + block.group(1)
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(code, str(page), "exec"), namespace)
    print(f"{page.relative_to(ROOT)}: {len(blocks)} examples ran")


if __name__ == "__main__":
    matplotlib.use("Agg")
    warnings.simplefilter("error", RuntimeWarning)
    named = [Path(name).resolve() for name in sys.argv[1:]]
    for page in named or [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        run(page)
