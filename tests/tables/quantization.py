import numpy as np

from cases import Case, many, ragged, tensor

X = [[-2.0, 0.5], [0.25, 1.0]]
STATE = {"InScale": [1.0], "InAccum": [1.0], "InState": [2.0]}
NEXT_STATE = {"OutScale": [1.25], "OutState": [2.0], "OutAccum": [2.5]}
AVERAGING = {"moving_rate": 0.5, "bit_length": 4}
TABLE = np.hstack(
    [np.float32([[0, 256], [-1, 1]]), np.uint8([[1, 2, 3, 4], [0, 64, 128, 192]]).view("float32")]
)


def slope(value):
    return {"X": np.full((2, 2), value, "float32")}


def window_case(behaviour, scale, levels, next_scale):
    return Case(
        behaviour,
        op="fake_quantize_range_abs_max",
        inputs={"X": X, "InScale": [scale], "Iter": [4]},
        attrs={"window_size": 3, "bit_length": 4},
        outputs={"Out": levels, "OutScale": [next_scale], "OutScales": [0.0, 2.0, 0.0]},
        no_grad=["InScale"],
        detached=["OutScale", "OutScales"],
        grads=slope(7 / next_scale),
    )


CASES = [
    Case(
        "maps the greatest magnitude to the last level",
        op="fake_quantize_abs_max",
        inputs={"X": ragged(X, [2])},
        outputs={"Out": ragged([[-127.0, 32.0], [16.0, 64.0]], [2]), "OutScale": [2.0]},
        detached=["OutScale"],
        grads=slope(63.5),
    ),
    Case(
        "has a scale for each row, which may be 0",
        op="fake_channel_wise_quantize_abs_max",
        inputs={"X": [[-2.0, 0.5], [0.0, 0.0]]},
        attrs={"bit_length": 4},
        outputs={"Out": [[-7.0, 2.0], [0.0, 0.0]], "OutScale": [2.0, 0.0]},
        detached=["OutScale"],
        grads={"X": [[3.5, 3.5], [7.0, 7.0]]},
    ),
    window_case("grows to a greater magnitude", 1.0, [[-7.0, 2.0], [1.0, 4.0]], 2.0),
    window_case("keeps a greater scale", 7.0, [[-2.0, 0.0], [0.0, 1.0]], 7.0),
    Case(
        "clips to the average, and passes the gradient there too",
        op="fake_quantize_moving_average_abs_max",
        inputs={"X": X, **STATE},
        attrs=AVERAGING,
        outputs={"Out": [[-7.0, 3.0], [1.0, 6.0]], **NEXT_STATE},
        no_grad=list(STATE),
        detached=list(NEXT_STATE),
        grads=slope(5.6),
    ),
    Case(
        "uses the stored scale in test mode",
        op="fake_quantize_moving_average_abs_max",
        inputs={"X": X, "InScale": [0.7]},
        attrs={"is_test": True, "bit_length": 4},
        outputs={"Out": [[-7.0, 5.0], [2.0, 7.0]], "OutScale": [0.7]},
        no_grad=["InScale"],
        detached=["OutScale"],
        grads=slope(10),
    ),
    Case(
        "rounds to a level and back",
        op="fake_quantize_dequantize_moving_average_abs_max",
        inputs={"X": X, **STATE},
        attrs=AVERAGING,
        outputs={"Out": np.float32([[-7, 3], [1, 6]]) / np.float32(5.6), **NEXT_STATE},
        no_grad=list(STATE),
        detached=list(NEXT_STATE),
        grads=slope(1),
    ),
    Case(
        "only watches",
        op="moving_average_abs_max_scale",
        inputs={"X": X, "InAccum": [1.0], "InState": [2.0]},
        attrs={"moving_rate": 0.5},
        outputs={"Out": X, **NEXT_STATE},
        no_grad=["InAccum", "InState"],
        detached=list(NEXT_STATE),
        grads=slope(1),
    ),
    Case(
        "maps the range back to the scale",
        op="fake_dequantize_max_abs",
        inputs={"X": [-127.0, 63.5], "Scale": [3.0]},
        attrs={"max_range": 127.0},
        outputs={"Out": [-3.0, 1.5]},
        no_grad=["Scale"],
    ),
    Case(
        "scales a weight's rows",
        op="fake_channel_wise_dequantize_max_abs",
        inputs={"X": X, "Scales": many([7.0, 14.0])},
        attrs={"quant_bits": [4]},
        outputs={"Out": [[-2.0, 0.5], [0.5, 2.0]]},
        no_grad=["Scales.0"],
    ),
    Case(
        "scales a result's channels, and by the input's scale",
        op="fake_channel_wise_dequantize_max_abs",
        inputs={"X": X, "Scales": many([7.0, 14.0], [6.0])},
        attrs={"quant_bits": [4, 3]},
        outputs={"Out": [[-4.0, 2.0], [0.5, 4.0]]},
        no_grad=["Scales.0", "Scales.1"],
    ),
    Case(
        "turns int8 into floats",
        op="dequantize_abs_max",
        inputs={"X": tensor([-127, 0], "int8"), "Scale": [3.0]},
        attrs={"max_range": 127.0},
        outputs={"Out": [-3.0, 0.0]},
        no_grad=True,
    ),
    Case(
        "takes the sign from the top bit",
        op="dequantize_log",
        inputs={"X": tensor([1, -127, -128], "int8"), "Dict": [0.5, 4.0]},
        outputs={"Out": [4.0, -4.0, -0.5]},
        no_grad=True,
    ),
    Case(
        "spreads bytes between each row's bounds",
        op="lookup_table_dequant",
        inputs={"W": TABLE, "Ids": ragged([[1], [5], [0]], [1, 2])},
        attrs={"padding_idx": 5},
        outputs={"Out": ragged([[-1, -0.5, 0, 0.5], [0, 0, 0, 0], [1, 2, 3, 4]], [1, 2])},
        no_grad=True,
    ),
]
