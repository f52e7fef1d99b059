from cases import Case, ragged

CASES = [
    Case(
        "max pads an empty sequence, and the first of two ties takes the gradient",
        op="sequence_pool",
        inputs={"X": ragged([[2.0], [2.0], [5.0]], lengths=[2, 0, 1])},
        attrs={"pooltype": "MAX", "pad_value": -1.0},
        outputs={"Out": [[2.0], [-1.0], [5.0]]},
        grads={"X": [[1.0], [0.0], [1.0]]},
    ),
]
