from cases import Case, ragged, sample
from paddle.fluid import layers

HIDDEN, CELL = sample(2, 2), sample(2, 2, seed=1)
STEPS = ragged(sample(3, 8), [1, 2])

CASES = [
    Case(
        "gru_unit",
        layer=lambda x, hidden: layers.gru_unit(x, hidden, 6),
        inputs={"x": sample(1, 6), "hidden": HIDDEN[:1]},
        outputs={
            "hidden": [[0.170495, -0.605995]],
            "reset": [[0.110046, -0.276046]],
            "gates": [[0.570978, 0.701804, 0.635934, 0.398241, 0.168578, -0.568958]],
        },
        detached=["reset", "gates"],
    ),
    Case(
        "gru_unit in origin_mode, without a bias",
        layer=lambda x, hidden: layers.gru_unit(x, hidden, 6, None, False, origin_mode=True)[0],
        inputs={"x": sample(2, 6), "hidden": HIDDEN},
        outputs={"hidden": [[0.316897, -0.58487], [0.554271, 0.786435]]},
    ),
    Case(
        "numbers its activations",
        op="gru_unit",
        inputs={"Input": sample(2, 6), "HiddenPrev": HIDDEN, "Weight": sample(2, 6, seed=1)},
        attrs={"activation": 3, "gate_activation": 0},
        outputs={"Hidden": [[1.06354, -0.732512], [-0.900339, 0.960445]]},
    ),
    Case(
        "lstm_unit",
        layer=lambda x, hidden, cell: layers.lstm_unit(x, hidden, cell, forget_bias=1.0),
        inputs={"x": sample(2, 3), "hidden": HIDDEN, "cell": CELL},
        outputs={
            "hidden": [[-0.133704, -0.356314], [-0.128755, -0.063885]],
            "cell": [[-0.239394, -0.731154], [-0.26989, -0.24445]],
        },
    ),
    Case(
        "dynamic_lstmp",
        layer=lambda x: layers.dynamic_lstmp(x, 8, 1, dtype=x.dtype),
        inputs={"x": STEPS},
        outputs={
            "projection": ragged([[-0.1486], [-0.074341], [-0.04572]], [1, 2]),
            "cell": ragged(
                [[-0.535725, 0.202002], [-0.220804, 0.081068], [-0.356098, -0.095175]], [1, 2]
            ),
        },
        detached=["cell"],
    ),
    Case(
        "dynamic_lstmp runs backwards from given states, with clips",
        layer=lambda x, h, c: layers.dynamic_lstmp(
            x,
            8,
            1,
            use_peepholes=False,
            is_reverse=True,
            proj_activation="identity",
            dtype=x.dtype,
            h_0=h,
            c_0=c,
            cell_clip=0.3,
            proj_clip=0.03,
        ),
        inputs={"x": ragged(sample(2, 8), [1, 1]), "h": HIDDEN[:, :1], "c": CELL},
        outputs={
            "projection": ragged([[0.03], [0.03]], [1, 1]),
            "cell": ragged([[0.170857, -0.204293], [0.053897, -0.3]], [1, 1]),
        },
        detached=["cell"],
        zero_grad=True,
    ),
    Case(
        "applies the cell's activation to the projection",
        op="lstmp",
        inputs={
            "Input": STEPS,
            "Weight": sample(1, 8),
            "ProjWeight": sample(2, 1),
            "Bias": sample(1, 14),
        },
        attrs={"cell_activation": "sigmoid", "proj_activation": "relu", "is_reverse": True},
        outputs={"Projection": ragged([[0.453364], [0.454742], [0.472984]], [1, 2])},
    ),
    Case(
        "starts from given states",
        op="lstmp",
        inputs={
            "Input": STEPS,
            "Weight": sample(1, 8),
            "ProjWeight": sample(2, 1),
            "Bias": sample(1, 14),
            "H0": HIDDEN[:, :1],
            "C0": CELL,
        },
        outputs={"Projection": ragged([[0.179857], [0.13625], [0.081791]], [1, 2])},
    ),
]
