"""Execute the notebooks, and fail on an error or a warning.

python notebooks/run.py                        # all of them; no file is changed
python notebooks/run.py --refresh [NOTEBOOK]   # store the new outputs
"""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
SMALL_FIGURES = '--InlineBackend.rc={"figure.dpi": 72}'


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
        ).execute()
    return notebook


def warnings_in(notebook):
    """Return what went to standard error, which would put a local path into the stored output."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "".join(output.text for output in outputs if output.get("name") == "stderr")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(HERE.glob("*.ipynb")))
    parser.add_argument("--refresh", action="store_true", help="store the new outputs")
    arguments = parser.parse_args()
    paths = arguments.notebooks[::-1]  # the last takes longest, so it starts first
    with ProcessPoolExecutor() as pool:
        for path, notebook in zip(paths, pool.map(execute, paths), strict=True):
            if warnings := warnings_in(notebook):
                sys.exit(f"{path.name} gave a warning:\n{warnings}")
            if arguments.refresh:
                nbformat.write(notebook, path)
            print(f"{path.name}: ok", flush=True)


if __name__ == "__main__":
    main()
