"""Show a saved model's inputs, outputs, parameters and operators.

In the picture, boxes with parameters are blue, and those inside a loop or a branch have an orange
border. If the weights are missing or damaged, the program is still shown and the status is 2.

example:
  refluid inspect lac_model --plan --graph lac.svg
"""

import argparse
from pathlib import Path

from refluid.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="the model's folder, or its program file")
    add("--graph", type=Path, metavar="FILE.svg", help="draw the network in this file")
    add("--plan", action="store_true", help="show what runs, after the compiler's passes")
    add("--model-file", metavar="NAME", help="the program file, if its name is unusual")
    add("--params-file", metavar="NAME", help="the one file of weights, if its name is unusual")


def main(options: argparse.Namespace) -> int:
    svg_path = options.graph
    require(not svg_path or svg_path.suffix.lower() == ".svg", f"{svg_path} must be named *.svg")

    from refluid.compiler import Options, optimized_graph
    from refluid.formats.folder import save_file
    from refluid.inspecting.listing import render_text
    from refluid.inspecting.summary import summarize_model, summarize_plan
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
    print(render_text(summary, model.weights(), options.plan))
    if svg_path:
        save_file(svg_path, render_svg(summary))
        print(f"\nwrote {svg_path}")
    # `fluid.save` writes a training program, whose state is not in an inference model's layout.
    if model.fetches:
        model_files.read_model(program, params_file=options.params_file)
    return 0
