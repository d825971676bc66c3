"""Files that earlier releases saved must open, and give the numbers that they gave then.

If a test here fails, mend the reader. The samples are never written again.
"""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.saved import kinds

import eirm
from eirm.results.storage.document import FORMAT_VERSION

FOLDER = Path(kinds.__file__).parent
SAMPLES = sorted(FOLDER.glob("version_*/*.json"))
CANDIDATES = pd.read_csv(FOLDER / "candidates.csv")
#: These come from integrals, whose rules a release may improve.
INTEGRATED = ("abilities", "marginal", "score_table")


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_sample_gives_what_it_gave(path):
    expected = json.loads((path.parent / "expected" / path.name).read_text())
    model = eirm.load(path)
    assert model.params.index.tolist() == expected.pop("labels")
    results = kinds.numbers(model, CANDIDATES)
    for name, values in expected.items():
        tolerance = 1e-5 if name in INTEGRATED else 1e-10
        assert_allclose(results[name], values, rtol=tolerance, atol=tolerance, err_msg=name)
    printed = re.findall(r"-\d+\.\d+", str(model.summary()).replace(",", ""))
    assert pytest.approx(expected["fit"][0], abs=0.05) in list(map(float, printed))


def test_every_kind_and_every_version_has_samples():
    current = {path.stem for path in SAMPLES if path.parent.name == f"version_{FORMAT_VERSION}"}
    assert current >= set(kinds.KINDS), "Run add_samples.py."
    versions = {json.loads(path.read_text())["format_version"] for path in SAMPLES}
    assert versions == set(range(1, FORMAT_VERSION + 1))


def test_the_manual_names_every_member_of_the_format():
    page = (FOLDER.parents[2] / "docs/model-file.md").read_text()
    for path in SAMPLES:
        document = json.loads(path.read_text())
        sections = [own for own in document.values() if isinstance(own, dict)]
        rows = [*document["coefficients"], *document["random_effects"]]
        names = {name for own in (document, *sections, *rows) for name in own}
        assert not [name for name in names if f"`{name}`" not in page]
