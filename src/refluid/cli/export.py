"""Write a saved model as ONNX, or its weights as safetensors.

A LoD input x becomes two ONNX inputs: x, its rows, and x_lengths (int64). The
file is written only if ONNX Runtime gives the same results as refluid.

example:
  refluid export lac_model --onnx lac.onnx --safetensors lac.safetensors
"""

import argparse
from pathlib import Path

from refluid.errors import require
from refluid.export.extras import require_installed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="the model's folder, or its program file")
    add("--onnx", type=Path, metavar="FILE", help="write the model here")
    add("--safetensors", type=Path, metavar="FILE", help="write the weights here")
    add("--model-file", metavar="NAME", help="the program file, if its name is unusual")
    add("--params-file", metavar="NAME", help="the one file of weights, if its name is unusual")
    add(
        "--example",
        type=Path,
        metavar="FILE",
        action="append",
        default=[],
        help="check on these inputs, from numpy.savez, in place of generated ones (repeatable)",
    )


def main(options: argparse.Namespace) -> int:
    targets = [path.resolve() for path in (options.onnx, options.safetensors) if path]
    require(targets, "say what to write: --onnx FILE, --safetensors FILE or both")
    require(len(set(targets)) == len(targets), "--onnx and --safetensors name the same file")
    require(options.onnx or not options.example, "--example is only for --onnx")
    if options.onnx:
        require_installed("onnx", "onnxruntime")

    from refluid.export.safetensors import to_safetensors
    from refluid.formats.folder import save_file
    from refluid.runtime.checkpoint.model_files import find_model

    files = find_model(options.model, options.model_file, options.params_file)
    model = files.read()
    weights = [files.params] if files.params else map(files.program.parent.joinpath, model.tensors)
    sources = {path.resolve() for path in (files.program, *weights)}
    for target in targets:
        require(target not in sources, f"{target} is one of the model's own files")
        require(not target.is_dir(), f"{target} is a folder: name a file")

    results = []
    if options.safetensors:
        results.append(
            (options.safetensors, to_safetensors(model), f"{len(model.tensors)} tensors")
        )
    if options.onnx:
        from refluid.export.onnx.examples import read_example
        from refluid.export.onnx.model import to_onnx

        exported = to_onnx(model, [read_example(path) for path in options.example])
        summary = (
            f"inputs {exported.inputs}, outputs {exported.outputs}\n"
            f"ONNX Runtime agrees with refluid to within {exported.difference:.1g} "
            f"(batches checked: {exported.batches})"
        )
        results.append((options.onnx, exported.data, summary))
    for path, data, summary in results:
        save_file(path, data)
        print(f"wrote {path}: {summary}")
    return 0
