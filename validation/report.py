"""Turn the FIMS and TIMSS files into reports, in one command each, and check what they say.

Run as ``python validation/report.py DATA_FOLDER``.
"""

import hashlib
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import eirm
from eirm.methods import EIRM

# Centred Rasch DIF by country from TAM, in item order; positive favours Japan.
TAM = [
    -0.684, 0.367, 0.083, 0.130, 1.010, 0.328, -0.938, -1.204, 0.287, -0.669, 0.772, -0.371, 1.255,
    -0.368,
]  # fmt: skip


def make_report(source: Path, *options: str | Path) -> dict[str, pd.DataFrame]:
    """Run ``eirm report`` in an empty folder, check the page and return its tables."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "eirm", "report", source, *options, "--tables", "t.xlsx"]
        subprocess.run(command, cwd=folder, check=True)
        (path,) = Path(folder).glob("*.html")
        page, tables = (
            path.read_text("utf-8"),
            pd.read_excel(Path(folder, "t.xlsx"), None, engine="openpyxl"),
        )
    flagged = tables["items"].query("grade in ['B', 'C']")["item"].nunique()
    assert page.count('<section class="item"') == flagged
    assert hashlib.sha256(source.read_bytes()).hexdigest() in page
    assert source.name not in page
    assert "does not prove bias" in page
    assert len(page) < 2_000_000
    return tables


def check_fims(folder: Path) -> None:
    """The counts and scores are the published file's, and the flags lean as TAM's estimates do."""
    tables = make_report(
        folder / "fims_raw.csv", "--person", "student", "--key", folder / "fims_key.csv",
        "--omitted", "0", "--group", "country", "--reference", "Australia",
    )  # fmt: skip
    scored = pd.read_csv(folder / "fims_scored.csv")
    shares = scored.filter(like="M1PTI").mean(axis=1).groupby(scored["country"])
    assert tables["groups"]["candidates"].tolist() == shares.size().tolist()
    assert tables["groups"]["mean"].tolist() == shares.mean().round(2).tolist()
    responses = eirm.read_responses(
        folder / "fims_raw.csv", person="student", key=folder / "fims_key.csv", omitted=0
    )
    countries = {"group": "country", "reference": "Australia"}
    ours = tables["item_statistics"].query("method == 'eirm'")
    alone = eirm.dif(responses, **countries).table
    assert np.allclose(ours["estimate"], alone["estimate"], atol=1e-3)
    # TAM's model has one variance and centres on all items, so only the pattern can be compared.
    rasch = eirm.report(responses, **countries, method=EIRM(model="rasch")).tables
    assert np.corrcoef(rasch["item_statistics"]["estimate"], TAM)[0, 1] > 0.98
    items = tables["items"].assign(tam=TAM)
    flagged = items[items["grade"].isin(["B", "C"]) & (items["tam"].abs() > 0.5)]
    assert {min(TAM), max(TAM)} <= set(flagged["tam"])
    assert (flagged["favors"] == "Japan").tolist() == (flagged["tam"] > 0).tolist()


def check_timss(folder: Path) -> None:
    """Booklets, bundles, weights and schools all arrive, and every item is judged."""
    source, properties = folder / "timss2011_austria.csv", folder / "timss2011_austria_items.csv"
    tables = make_report(
        source, "--person", "student", "--item-properties", properties, "--bundles", "content",
        "--group", "female", "--reference", "0", "--weights", "weight", "--cluster", "school",
    )  # fmt: skip
    students, items = pd.read_csv(source), pd.read_csv(properties)
    counts = students["female"].value_counts().sort_index()
    assert tables["groups"]["candidates"].tolist() == counts.tolist()
    assert tables["items"]["item"].tolist() == items["item"].tolist()
    assert tables["items"]["grade"].notna().all()
    sizes = tables["bundle_statistics"].groupby("bundle")["n_items"].first()
    assert sizes.to_dict() == items["content"].value_counts().to_dict()
    settings = tables["settings"].set_index("setting")["value"]
    assert settings[["Sampling weights", "Clusters"]].tolist() == ["weight", "school"]


def check_coin_toss(folder: Path) -> None:
    """Groups that are drawn by lot get no flag on any of TIMSS's 174 items."""
    students = pd.read_csv(folder / "timss2011_austria.csv")
    coin = pd.DataFrame({"coin": np.random.default_rng(0).integers(2, size=len(students))})
    responses = eirm.Responses.from_wide(students.filter(regex=r"^M\d"), person_properties=coin)
    assert eirm.report(responses, "coin", reference=0).flagged == []


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The anchor is in doubt")
    check_fims(Path(sys.argv[1]).resolve())
    check_timss(Path(sys.argv[1]).resolve())
    check_coin_toss(Path(sys.argv[1]).resolve())
