"""Save a sample of each kind of model that has none in the current format version.

From the tests' folder: ``python -m reference.saved.add_samples``. Samples stand for the files that
users have kept, so none that a release has shipped is ever changed or removed.
"""

import json
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from reference.saved.kinds import KINDS, RASCH, exam, fitted, numbers

import eirm
from eirm.results.storage.document import FORMAT_VERSION

HERE = Path(__file__).parent


def factored():
    """Fit a small model as if it were a large bank, whose covariance is kept in factors."""
    with (
        patch("eirm.estimation.fit._MOST_WHOLE_COVARIANCE", 0),
        patch("eirm.likelihood.banks.MANY_COLUMNS", 0),
        patch("eirm.likelihood.banks.MOST_DENSE", 0),
    ):
        return eirm.fit(RASCH, exam())


def add(path, model):
    """Save a model, and beside it the numbers that it gives."""
    model.save(path)
    results = numbers(model, pd.read_csv(HERE / "candidates.csv"))
    recorded = {name: values.tolist() for name, values in results.items()}
    recorded["labels"] = model.params.index.tolist()
    lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in recorded.items())
    (path.parent / "expected" / path.name).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Added {path.name}")


if __name__ == "__main__":
    folder = HERE / f"version_{FORMAT_VERSION}"
    (folder / "expected").mkdir(parents=True, exist_ok=True)
    for kind in [*KINDS, "factored_covariance"]:
        if not (path := folder / f"{kind}.json").exists():
            add(path, fitted(kind) if kind in KINDS else factored())
