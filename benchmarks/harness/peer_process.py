"""Run one Python peer on the job in the current folder. See `peers.Python`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_time

job = json.loads(Path("job.json").read_text())
names = {"np": np, "pd": pd}
for name, factors in job["tables"].items():
    table = pd.read_csv(f"{name}.csv")
    for column, factor in factors.items():
        table[column] = pd.Categorical.from_codes(
            table[column], factor["levels"], factor["ordered"]
        )
    names[name] = table.to_numpy() if name == "Y" else table
exec(job["setup"], names)
call = compile(job["call"], "call", "eval")
seconds, names["fit"] = best_time(lambda: eval(call, names), job["once"], job["cpu"])
answer = np.hstack([eval(job["answer"], names)]).astype(float).ravel().tolist()
Path("result.json").write_text(json.dumps({"seconds": seconds, "answer": answer}))
