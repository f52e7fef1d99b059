import importlib
from pathlib import Path

from cases import Built
from refluid.core.primitive import REGISTRY

# These need a whole program, and are tested in `compiler/`, `fluid/` and `legacy/`.
TESTED_IN_PROGRAMS = {"backward", "beam_search_2018", "beam_search_decode_2018", "py_func"}
TESTED_IN_PROGRAMS |= {"load", "load_combine", "save", "save_combine"}
TESTED_IN_PROGRAMS |= {"get_tensor_from_selected_rows", "merge_selected_rows"}
# Only a fetch may read its result. It is tested in `formats/`.
TESTED_IN_PROGRAMS |= {"to_scalar"}
# These need a job, and are tested in `cluster/`.
TESTED_IN_PROGRAMS |= {name for name in REGISTRY if name.startswith("c_")}


def test_every_operator_of_fluid_has_a_row():
    tables = Path(__file__).with_name("tables").glob("*.py")
    cases = (
        case for path in tables for case in importlib.import_module(f"tables.{path.stem}").CASES
    )
    seen = {op.type for case in cases for _, op in Built(case).program.ir.walk()}
    public = {name for name, each in REGISTRY.items() if not (each.internal or "v2_" in name)}
    assert public - seen == TESTED_IN_PROGRAMS
