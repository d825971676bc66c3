"""Execute the notebooks, and fail on an error, a warning or a stored text that is untrue.

python notebooks/run.py                        # all of them; no file is changed
python notebooks/run.py --refresh [NOTEBOOK]   # store the new outputs
"""

import argparse
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
SMALL_FIGURES = '--InlineBackend.rc={"figure.dpi": 72}'

sys.path.insert(0, str(HERE.parent / ".ci"))
from examples import same_text  # noqa: E402


def execute(path):
    """Run a notebook in a scratch folder, so that the files it writes leave no trace."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / "data", Path(folder, "data"))
        NotebookClient(
            notebook,
            timeout=600,
            record_timing=False,
            coalesce_streams=True,
            extra_arguments=[SMALL_FIGURES],
            resources={"metadata": {"path": folder}},
        ).execute(env={**os.environ, "MPLBACKEND": "module://matplotlib_inline.backend_inline"})
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not is_wiped_progress(output)]
    return notebook


def is_wiped_progress(output):
    """Tell the blanks that a progress line leaves. Whether one shows depends on the machine."""
    return output.get("name") == "stderr" and not output.text.strip()


def warnings_in(notebook):
    """Return what went to standard error, which would put a local path into the stored output."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "".join(output.text for output in outputs if output.get("name") == "stderr")


def text_of(cell):
    outputs = cell.get("outputs", ())
    return "\n".join(output.get("text") or output.data["text/plain"] for output in outputs)


def untrue_outputs(path, notebook):
    for stored, true in zip(nbformat.read(path, as_version=4).cells, notebook.cells, strict=True):
        if not same_text(text_of(stored), text_of(true)):
            yield f"{path} shows\n{text_of(stored)}\nbut the code gives\n{text_of(true)}\n"


def main():
    everything = sorted([*HERE.glob("*.ipynb"), *HERE.glob("solutions/*.ipynb")])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, default=everything)
    parser.add_argument("--refresh", action="store_true", help="store the new outputs")
    arguments = parser.parse_args()
    paths, untrue = arguments.notebooks, []
    with ProcessPoolExecutor() as pool:
        for path, notebook in zip(paths, pool.map(execute, paths), strict=True):
            if warnings := warnings_in(notebook):
                sys.exit(f"{path.name} gave a warning:\n{warnings}")
            if arguments.refresh:
                nbformat.write(notebook, path)
            untrue += untrue_outputs(path, notebook)
            print(f"{os.path.relpath(path)}: ran", flush=True)
    if untrue:
        sys.exit(
            "\n".join([*untrue, "To store the new outputs: python notebooks/run.py --refresh"])
        )


if __name__ == "__main__":
    main()
