import os
import subprocess
import sys

import past_limits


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
