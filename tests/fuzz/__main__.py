"""Fuzz one parser under a memory cap. It needs `pip install atheris`.

    PYTHONPATH=tests python -m fuzz program -max_total_time=600

The other arguments are libFuzzer's. A failing input is saved as `crash-*` in the current folder.
"""

import resource
import sys
import tempfile
from pathlib import Path

import atheris

MEMORY_CAP_BYTES = 1 << 30

with atheris.instrument_imports(include=["refluid.formats", "refluid.ir", "tarfile"]):
    import refluid.formats.paddle2  # noqa: F401  The reader imports it only on demand.
    from fuzz.targets import TARGETS

target, seeds = TARGETS[sys.argv[1]]
corpus = Path(tempfile.mkdtemp(prefix="fuzz-corpus-"))
for index, seed in enumerate(seeds):
    (corpus / str(index)).write_bytes(seed)
resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
options = ["-timeout=60", "-max_len=8192", "-print_final_stats=1", *sys.argv[2:]]
atheris.Setup([sys.argv[0], *options, str(corpus)], target)
atheris.Fuzz()
