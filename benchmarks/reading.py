"""Taking in a million persons, against the time that pandas needs to read the same file."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import eirm
from benchmarks.harness import Case, Local, Memory, workloads

MILLION = partial(workloads.wide, "million")


@cache
def folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def saved(suffix: str, ids: bool) -> Path:
    frame, path = MILLION(), Path(folder().name, f"million{suffix}")
    if ids:
        numbers = pd.Index(np.random.default_rng(0).permutation(len(frame)))
        frame = frame.assign(person="P" + numbers.astype(str))
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


def from_wide(frame: pd.DataFrame) -> np.ndarray:
    return eirm.Responses.from_wide(frame, "item*").scores


def from_file(path: Path) -> np.ndarray:
    return eirm.read_responses(path, "item*").scores


def shuffled_long() -> pd.DataFrame:
    long = workloads.exam("million", n_persons=50_000).to_long(["person", "item", "response"])
    return long.astype({"person": str, "item": str}).sample(frac=1, random_state=0)


def pivot(long: pd.DataFrame) -> pd.DataFrame:
    return long.pivot(index="person", columns="item", values="response")


CSV = [Local("pandas.read_csv", pd.read_csv, target=1 / 2)]
PARQUET = [Local("pandas.read_parquet", pd.read_parquet, target=1 / 2)]

CASES = [
    Case("million, from_wide", MILLION, from_wide),
    Memory("million, from_wide, memory", MILLION, from_wide, lambda frame: 1.5 * frame.size),
    Case("million, CSV", partial(saved, ".csv", False), from_file, peers=CSV),
    Case("million, CSV with text ids", partial(saved, ".csv", True), from_file, peers=CSV),
    Case("million, Parquet", partial(saved, ".parquet", False), from_file, peers=PARQUET),
    Case(
        "million, Parquet with text ids", partial(saved, ".parquet", True), from_file, peers=PARQUET
    ),
    Case(
        "3,000,000 shuffled rows with text ids, from_long",
        shuffled_long,
        eirm.Responses.from_long,
        peers=[Local("pandas.pivot", pivot)],
    ),
]
