import os
import subprocess
import sys

import past_limits
import pytest

import eirm


def test_inputs_past_the_limits_are_refused_within_two_gigabytes():
    # Each thread reserves address space, which would tie the cap to the number of cores.
    env = os.environ | {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
    }
    command = [sys.executable, past_limits.__file__]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    outcomes = dict(line.split("\t")[:2] for line in done.stdout.splitlines())
    assert outcomes == dict.fromkeys(past_limits.CASES, "TooLargeError"), done.stderr


@pytest.mark.parametrize(
    "call",
    [
        lambda exam: eirm.fit(past_limits.RASCH, exam, discrimination="0 + item"),
        lambda exam: eirm.fit_irt(exam, "2pl"),
        lambda exam: eirm.dif(exam, "group", reference="reference"),
    ],
)
def test_a_lack_of_memory_is_explained_and_leads_to_no_simpler_model(monkeypatch, call):
    def too_large(data):
        raise MemoryError

    monkeypatch.setattr("eirm.estimation.fit.prepare_sloped", too_large)
    with pytest.raises(eirm.TooLargeError, match="ran out of memory"):
        call(eirm.simulate(3_000, 12, model="3pl", seed=1))
