"""Time this checkout beside another: against.py OTHER_CHECKOUT [BENCH_FOLDER [WORKLOAD ...]].

Each figure is the median of five runs, and the two checkouts take turns. It exits 1 if a workload,
or importing `paddle.fluid`, is more than 5% slower here.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RUNS, LIMIT = 5, 1.05
IMPORT = """
import json, time
start = time.perf_counter()
import paddle.fluid
print(json.dumps({"ms": 1000 * (time.perf_counter() - start)}))
"""


def milliseconds(checkout, folder, arguments, bytecode):
    settings = {
        "PYTHONPATH": str(checkout / "src"),
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    output = subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=os.environ | settings
    )
    return json.loads(output.splitlines()[-1])["ms"]


def main(other, folder=HERE, *workloads):
    source = Path(folder, "on_fluid.py").read_text()
    workloads = workloads or [
        "import",
        *re.findall(r"^(?:def )?([a-z]\w*_(?:train|infer)(?:_\d+)?)\b", source, re.MULTILINE),
    ]
    checkouts, slower = (Path(other).resolve(), HERE.parent), 0
    with tempfile.TemporaryDirectory() as bytecode:
        for name in workloads:
            arguments = ["-c", IMPORT] if name == "import" else ["measure.py", "on_fluid", name]
            runs = [
                [milliseconds(each, folder, arguments, bytecode) for each in checkouts]
                for _ in range(RUNS)
            ]
            there, here = map(statistics.median, zip(*runs))
            slower += here > LIMIT * there
            print(
                f"{name:24}{there:10.4g} ms there{here:10.4g} ms here{here / there:8.3f}",
                flush=True,
            )
    print(f"{len(workloads) - slower} passed, {slower} failed")
    return slower > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
