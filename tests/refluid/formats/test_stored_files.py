"""Users have files like those in `stored/`. Add to that folder, but never rewrite a file in it."""

import pickle
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

import format_samples as samples
import refluid
from refluid.formats import pickles, recordio, recordio_v2, tensors, v2_tar
from refluid.formats.folder import open_saved, save_files, saved_folder
from refluid.formats.program import decode_program

STORED = Path(__file__).parent / "stored"

READERS = {
    "program.pdmodel": (
        lambda file, name: asdict(decode_program(file.read(), name)),
        asdict(samples.program()),
    ),
    "words.tensor": (tensors.read_separate, samples.WORDS),
    "combined.tensors": (
        lambda file, name: tensors.read_combined(file, name, dict.fromkeys(samples.TENSORS)),
        samples.TENSORS,
    ),
    "sparse.rows": (tensors.read_selected_rows, samples.SPARSE),
    "state.pdparams": (pickles.read_state, samples.STATE),
    "plain.recordio": (lambda *file: list(recordio.read_batches(*file)), samples.BATCHES),
    "snappy.recordio": (lambda *file: list(recordio.read_batches(*file)), samples.BATCHES),
    "v2.chunks": (lambda *file: list(recordio_v2.read_records(*file)), samples.RECORDS),
    "parameters.tar": (lambda *file: list(v2_tar.read_tar(*file).values()), samples.PARAMETERS),
}


@pytest.mark.parametrize("name", samples.files())
def test_a_stored_file_still_opens(name):
    read, expected = READERS[name]
    with open_saved(STORED, name) as file:
        assert samples.exact(read(file, name)) == samples.exact(expected)


def test_a_stored_interrupted_save_still_opens_and_finishes(tmp_path):
    folder = shutil.copytree(STORED / "interrupted", tmp_path / "checkpoint")
    with saved_folder(folder) as saved:
        assert [saved.read(name) for name in "ab"] == [b"new a", b"new b"]
    save_files(folder, {})
    assert {p.name: p.read_bytes() for p in folder.iterdir()} == {"a": b"new a", "b": b"new b"}


ROWS, LENGTHS = np.arange(15, dtype="float32").reshape(5, 3) / 16 - 0.5, [2, 0, 3]


def test_a_pickled_lod_tensor_still_opens():
    tensor = pickle.loads((STORED / "lod_tensor.pickle").read_bytes())
    assert samples.exact(np.array(tensor)) == samples.exact(ROWS)
    assert tensor.recursive_sequence_lengths() == [LENGTHS]


def test_a_module_from_torch_save_still_computes_trains_and_saves(tmp_path):
    """The module sums tanh(x @ w + b) over each sequence."""
    module = torch.load(STORED / "module.pt", weights_only=False)
    hidden = np.tanh(ROWS @ samples.WEIGHT + [0.5, -1])
    expected = [part.sum(0) for part in np.split(hidden, np.cumsum(LENGTHS)[:-1])]

    out = module((torch.tensor(ROWS), LENGTHS))
    np.testing.assert_allclose(out.detach(), expected, atol=1e-6)
    out.sum().backward()
    np.testing.assert_allclose(module.fc.w.grad, ROWS.T @ (1 - hidden**2), atol=1e-6)

    module.save(tmp_path)
    reloaded = refluid.to_torch(tmp_path)((torch.tensor(ROWS), LENGTHS))
    np.testing.assert_allclose(reloaded.detach(), expected, atol=1e-6)
