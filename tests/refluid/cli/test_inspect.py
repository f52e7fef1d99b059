import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from pygraphviz import AGraph

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.cli import main
from refluid.formats import v2_tar
from running import start


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(feed="words"):
    words = fluid.data(feed, [None, 1], "int64", lod_level=1)
    embedded = layers.embedding(words, [10, 4])
    rnn = layers.DynamicRNN()
    with rnn.block():
        row, state = rnn.step_input(embedded), rnn.memory(shape=[4])
        new = layers.tanh(row + state)
        rnn.update_memory(state, new)
        rnn.output(new)
    scores = layers.fc(layers.sequence_last_step(rnn()), 3)
    fluid.io.save_inference_model("m", [feed], [scores], start())


def sections(capsys):
    blocks = (block.splitlines() for block in capsys.readouterr().out.split("\n\n"))
    return {title.partition(" (")[0]: [title, *lines] for title, *lines in blocks}


def test_the_listing(capsys):
    save()
    assert main(["inspect", "m"]) == 0
    shown = sections(capsys)
    assert shown["Inputs"][1:] == ["  words  int64[-1, 1] lod_level=1"]
    assert shown["Outputs"][1].endswith("float32[-1, 3]")
    assert shown["Parameters"][0] == f"Parameters (3, with {10 * 4 + 4 * 3 + 3} numbers)"
    assert any(line.startswith("      tanh_0.tmp_0 = tanh(") for line in shown["Operators"])
    assert "      1  mul" in shown["By type"]


def test_the_plan_has_the_fused_operators(capsys):
    save()
    assert main(["inspect", "m", "--plan"]) == 0
    types = [line.split()[1] for line in sections(capsys)["By type"][1:]]
    assert "while" in types and "mul" not in types


def drawn_texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


MARKUP = '<b>&lt;"\\N\x1b词'


@pytest.mark.parametrize("options", [[], ["--plan"]])
def test_the_picture_has_arrows_and_names_as_text(options, capsys):
    save(MARKUP)
    assert main(["inspect", "m", "--graph", "m.svg", *options]) == 0
    assert "\x1b" not in capsys.readouterr().out
    svg = Path("m.svg").read_text()
    texts = drawn_texts(svg)
    assert {"input", "tanh", "output"} <= set(texts)
    assert any(text.startswith('<b>&lt;"\\N\\x1b词 int64') for text in texts)
    assert svg.count('class="edge"') >= svg.count('class="node"') - 1 > 9


def test_names_are_text_in_the_graphs_of_the_api():
    layers.relu(fluid.data(MARKUP, [None, 2]))
    program = fluid.default_main_program()
    fluid.debugger.draw_block_graphviz(program.global_block(), path="block.dot")
    fluid.framework.IrGraph(fluid.core.Graph(program.desc)).draw(".", "graph")
    assert Path("graph.pdf").read_bytes().startswith(b"%PDF")
    for name in ("block.dot", "graph.dot"):
        assert '<b>&lt;"\\N\\x1b词' in drawn_texts(AGraph(name).draw(format="svg", prog="dot"))


def test_attributes_as_text_and_as_json(capsys):
    rows = fluid.data("rows", [None, 3], lod_level=1)
    result = layers.clip(layers.sequence_pool(rows, "average"), 0.1, float("inf"))
    fluid.io.save_inference_model("m", ["rows"], [result], start())
    assert main(["inspect", "m"]) == 0
    text = capsys.readouterr().out
    assert "pooltype='AVERAGE'" in text and "max=inf, min=0.1)" in text
    assert "pad_value" not in text and "op_role" not in text
    assert main(["inspect", "m", "--json", "--graph", "m.svg"]) == 0
    shown = json.loads(capsys.readouterr().out)
    pool, clip, _ = shown["operators"]
    assert pool["attributes"]["pad_value"] == 0 and clip["attributes"] == {"max": "inf", "min": 0.1}
    assert (shown["inputs"][0]["shape"], shown["inputs"][0]["lod_level"]) == ([-1, 3], 1)


def test_the_plan_as_json(capsys):
    save()
    assert main(["inspect", "m", "--plan", "--json"]) == 0
    assert {step["depth"] for step in json.loads(capsys.readouterr().out)["operators"]} == {0, 1}


@pytest.mark.parametrize(
    ("path", "shapes"),
    [
        ("net.pdparams", {"fc_0.w_0": [3, 2], "fc_0.b_0": [2]}),
        ("each/fc_0.w_0", {"fc_0.w_0": [3, 2]}),
        ("all/params", {"#0": [2], "#1": [3, 2]}),
        ("v2.tar", {"w": [3, 2]}),
        ("v2.tar.gz", {"w": [3, 2]}),
        ("w", {"w": [6]}),
    ],
)
def test_files_of_weights(path, shapes, capsys):
    layers.fc(fluid.data("x", [None, 3]), 2)
    executor = start()
    fluid.save(fluid.default_main_program(), "./net")
    fluid.io.save_params(executor, "each")
    fluid.io.save_params(executor, "all", filename="params")
    weight = v2_tar.Parameter("w", np.ones((3, 2)), v2_tar.encode_config("w", 6, [3, 2]))
    with open("v2.tar", "wb") as file:
        v2_tar.write_tar(file, [weight])
    Path("v2.tar.gz").write_bytes(gzip.compress(Path("v2.tar").read_bytes()))
    Path("w").write_bytes(v2_tar.encode_values(weight.values))
    assert main(["inspect", path, "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["parameters"]
    assert {each["name"]: each["shape"] for each in listed} == shapes
    assert main(["inspect", path]) == 0
    assert len(sections(capsys)["Parameters"]) == 1 + len(shapes)
    assert main(["inspect", path, "--plan"]) == 2
    assert "--plan needs a model" in capsys.readouterr().err
    Path(path).write_bytes(Path(path).read_bytes()[:30])
    assert main(["inspect", path]) == 2


def test_a_model_without_its_weights_is_shown_and_fails(capsys):
    save()
    Path("m/fc_0.w_0").unlink()
    assert main(["inspect", "m"]) == 2
    out, err = capsys.readouterr()
    assert "Parameters (3" in out and "lacks weights, such as 'fc_0.w_0'" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["absent"], "no file or folder"), (["m", "--graph", "m/__model__"], "must be named *.svg")],
)
def test_bad_input_is_one_line(arguments, cause, capsys):
    save()
    assert main(["inspect", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
