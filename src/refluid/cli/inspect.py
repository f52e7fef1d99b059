"""Show a saved model's inputs, outputs, parameters and operators, or a file of weights.

Weights are a .pdparams or .pdopt file, a paddle.v2 tar, or a file of one tensor or of many.
In the picture, boxes with parameters are blue, and those inside a loop or a branch have an orange
border. If the weights are missing or damaged, the program is still shown and the status is 2.

example:
  refluid inspect lac_model --plan --graph lac.svg
"""

import argparse
import sys
from pathlib import Path

from refluid.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="the model's folder, its program file, or a file of weights")
    add("--json", action="store_true", help="print the same as data, with all attributes")
    add("--graph", type=Path, metavar="FILE.svg", help="draw the network in this file")
    add("--plan", action="store_true", help="show what runs, after the compiler's passes")
    add("--model-file", metavar="NAME", help="the program file, if its name is unusual")
    add("--params-file", metavar="NAME", help="the one file of weights, if its name is unusual")


def main(options: argparse.Namespace) -> int:
    svg_path = options.graph
    require(not svg_path or svg_path.suffix.lower() == ".svg", f"{svg_path} must be named *.svg")

    from refluid.inspecting.data import render_weights_json
    from refluid.inspecting.listing import render_weights_text
    from refluid.inspecting.weights import read_weight_file

    weights = read_weight_file(options.model) if options.model.is_file() else None
    if weights is None:
        return _show_model(options)
    for name in ("graph", "plan", "model_file", "params_file"):
        flag = f"--{name.replace('_', '-')}"
        require(
            not getattr(options, name), f"{options.model} has only weights: {flag} needs a model"
        )
    print(render_weights_json(weights) if options.json else render_weights_text(weights))
    return 0


def _show_model(options: argparse.Namespace) -> int:
    from refluid.compiler import Options, optimized_graph
    from refluid.formats.folder import save_file
    from refluid.inspecting.data import render_json
    from refluid.inspecting.listing import render_text
    from refluid.inspecting.summary import VarSummary, summarize_model, summarize_plan
    from refluid.inspecting.svg import render_svg
    from refluid.runtime.checkpoint import model_files

    program = model_files.find_program(options.model, options.model_file)
    model = model_files.read_program(program)
    if options.plan:
        require(model.fetches, f"{program} records no outputs, so there is nothing to plan")
        graph = optimized_graph(model.program, model.feeds, model.fetches, Options())
        summary = summarize_plan(graph)
    else:
        summary = summarize_model(model)
    parameters = [VarSummary(var.name, var.spec) for var in model.weights()]
    if options.json:
        print(render_json(summary, parameters))
    else:
        print(render_text(summary, parameters, options.plan))
    if options.graph:
        save_file(options.graph, render_svg(summary))
        print(f"\nwrote {options.graph}", file=sys.stderr if options.json else sys.stdout)
    # `fluid.save` writes a training program, whose state is not in an inference model's layout.
    if model.fetches:
        model_files.read_model(program, params_file=options.params_file)
    return 0
