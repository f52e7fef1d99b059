"""Sample values of each format. `refluid/formats/stored/` holds the fixed ones as files."""

import io
import struct
import zlib

import numpy as np

from refluid.formats import pickles, recordio, recordio_v2, tensors, v2_tar
from refluid.formats.program import encode_program
from refluid.ir import (
    NO_LOD,
    AttrType,
    BlockDesc,
    LoD,
    OpDesc,
    ProgramDesc,
    Role,
    VarDesc,
    VarSpec,
    VarType,
)

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]

WEIGHT = np.arange(6, dtype="float32").reshape(3, 2) / 4
WORDS = (np.arange(5).reshape(5, 1), LoD.from_lengths([[2, 1], [2, 0, 3]]))
TENSORS = {dtype: (np.arange(4).astype(dtype), NO_LOD) for dtype in DTYPES} | {"words": WORDS}
SPARSE = tensors.SelectedRowsData(np.array([7, 0, 3]), 10, WEIGHT)
STATE = {
    "w": WEIGHT,
    "empty": np.zeros((0, 2), "int64"),
    "step": np.int64(7),
    "schedule": {"rate": 0.5, "bounds": [1, 2**40], "pair": ("权重", None), "warm": True},
}
BATCHES = [[WORDS, (WEIGHT, NO_LOD)], [(np.zeros((64, 2), "float32"), NO_LOD)], []]
RECORDS = [b"first" * 20, b"", b"third"]
PARAMETERS = [
    v2_tar.Parameter("_fc.w0", WEIGHT, v2_tar.encode_config("_fc.w0", 6, [3, 2], is_static=True)),
    v2_tar.Parameter("_fc.wbias", WEIGHT[:1], v2_tar.encode_config("_fc.wbias", 2)),
]


def program():
    variables = [
        VarDesc("x", VarSpec((-1, 3), lod_level=1), need_check_feed=True),
        VarDesc("w", VarSpec((3, 2)), persistable=True),
        VarDesc("y", VarSpec((-1, 2), lod_level=1)),
        VarDesc("go", VarSpec((1,), VarType.BOOL)),
        VarDesc("steps", VarSpec((-1, 2), VarType.FP64, 1, VarType.LOD_TENSOR_ARRAY)),
        VarDesc("w@GRAD", VarSpec((3, 2), kind=VarType.SELECTED_ROWS)),
        VarDesc("scopes", VarSpec(kind=VarType.STEP_SCOPES)),
        VarDesc("queue", VarSpec(kind=VarType.READER), reads=(VarSpec((-1, 1), VarType.INT64, 1),)),
    ]
    fill = {"shape": [1], "dtype": 0, "value": 0.0, "str_value": "0", "force_cpu": True}
    product = OpDesc("mul", {"X": ["x"], "Y": ["w"]}, {"Out": ["y"]}, {"scale_y": [1.0]})
    stop = OpDesc(
        "fill_constant", {}, {"Out": ["go"]}, fill, {"shape": AttrType.LONGS}, Role.LRSched
    )
    loop = OpDesc(
        "while",
        {"Condition": ["go"], "X": []},
        {"Out": ["go"], "StepScopes": ["scopes"]},
        {"sub_block": 1, "skip_eager_deletion_vars": []},
        {"sub_block": AttrType.BLOCK, "skip_eager_deletion_vars": AttrType.STRINGS},
    )
    main = BlockDesc(0, -1, {var.name: var for var in variables}, [product, loop])
    return ProgramDesc([main, BlockDesc(1, 0, {}, [stop])])


def written(write, *arguments):
    file = io.BytesIO()
    write(file, *arguments)
    return file.getvalue()


def v2_chunk(payload, compressor, count=1):
    fields = 0x01020304, zlib.crc32(payload), compressor, len(payload), count
    return struct.pack("<5I", *fields) + payload


def files():
    """What today's writers make of the samples, by name in `refluid/formats/stored/`."""
    return {
        "program.pdmodel": encode_program(program()),
        "words.tensor": written(tensors.write_tensor, *WORDS),
        "combined.tensors": written(tensors.write_combined, TENSORS),
        "sparse.rows": written(tensors.write_selected_rows, SPARSE),
        "state.pdparams": written(pickles.write_state, STATE),
        "plain.recordio": written(recordio.write_batches, BATCHES, 0, 2),
        "snappy.recordio": written(recordio.write_batches, BATCHES, 1, 2),
        "v2.chunks": recordio_v2.encode_chunk(RECORDS),
        "parameters.tar": written(v2_tar.write_tar, PARAMETERS),
    }


def random_tensor(rng):
    """Any dtype and any bits, with nested, empty and length-1 sequences."""
    dtype, rows, levels = np.dtype(rng.choice(DTYPES)), rng.integers(4), []
    for _ in range(rng.integers(3)):
        levels.append(rng.integers(3, size=rows))
        rows = levels[-1].sum()
    shape = (rows, *rng.integers(4, size=rng.integers(3)))
    raw = rng.integers(2 if dtype.kind == "b" else 256, size=np.prod(shape) * dtype.itemsize)
    return raw.astype("uint8").view(dtype).reshape(shape), LoD.from_lengths(levels)


def exact(value):
    """A form in which == compares types, shapes and bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    return type(value), value
