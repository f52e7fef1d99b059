from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.cli import main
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


@pytest.mark.parametrize("options", [[], ["--plan"]])
def test_the_picture_has_boxes_that_do_not_overlap_and_names_as_text(options, capsys):
    save("<b>&\x1b词")
    assert main(["inspect", "m", "--graph", "m.svg", *options]) == 0
    assert "\x1b" not in capsys.readouterr().out
    svg = ElementTree.parse("m.svg")
    texts = [each.text for each in svg.iterfind(".//{*}text")]
    assert {"input", "tanh", "output"} <= set(texts)
    assert any(text.startswith("<b>&\\x1b词 int64") for text in texts)
    boxes = [
        [float(box.get(key)) for key in ("x", "y", "width", "height")]
        for box in svg.iterfind(".//{*}g/{*}rect")
    ]
    assert len(boxes) > 10
    for (x, y, width, height), (u, v, other_width, other_height) in combinations(boxes, 2):
        assert x + width <= u or u + other_width <= x or y + height <= v or v + other_height <= y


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
