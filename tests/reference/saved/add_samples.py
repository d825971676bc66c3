"""Save a sample of each kind of model that has none in the current format version.

From the tests' folder: ``python -m reference.saved.add_samples``. Samples stand for the files that
users have kept, so none that a release has shipped is ever changed or removed.
"""

import json
from pathlib import Path

import pandas as pd
from reference.saved.kinds import KINDS, fitted, numbers

import eirm
from eirm.results.storage.document import FORMAT_VERSION

HERE = Path(__file__).parent

if __name__ == "__main__":
    folder = HERE / f"version_{FORMAT_VERSION}"
    (folder / "expected").mkdir(parents=True, exist_ok=True)
    candidates = pd.read_csv(HERE / "candidates.csv")
    for kind in KINDS:
        if not (path := folder / f"{kind}.json").exists():
            fitted(kind).save(path)
            results = numbers(fitted(kind), candidates)
            recorded = {name: values.tolist() for name, values in results.items()}
            recorded["labels"] = fitted(kind).params.index.tolist()
            lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in recorded.items())
            (folder / "expected" / path.name).write_text("{\n" + ",\n".join(lines) + "\n}\n")
            print(f"Added {path.name}, by eirm {eirm.__version__}")
