from functools import partial

import numpy as np

from cases import Case, ragged, sample
from paddle.fluid import layers

ROWS = sample(4, 6)


def with_positions(rows, positions):
    angles = np.outer(positions, [1, 1e-2, 1e-4])
    return (2 * rows + 0.5 * np.hstack([np.sin(angles), np.cos(angles)])).astype("float32")


encode = partial(layers.add_position_encoding, alpha=2.0, beta=0.5)

CASES = [
    Case(
        "label_smooth shares epsilon evenly, or as a prior does",
        layer=lambda label, prior: [
            layers.label_smooth(label),
            layers.label_smooth(label, prior, 0.5),
        ],
        inputs={"label": [[0.0, 1.0]], "prior": [[0.2, 0.8]]},
        outputs={"even": [[0.05, 0.95]], "by prior": [[0.1, 0.9]]},
        no_grad=True,
    ),
    Case(
        "scales the gradient",
        op="label_smooth",
        inputs={"X": ragged(ROWS, [4])},
        attrs={"epsilon": 0.3},
        outputs={"Out": ragged(0.7 * ROWS + 0.05, [4])},
    ),
    Case(
        "add_position_encoding counts within each sequence",
        layer=encode,
        inputs={"input": ragged(ROWS, [1, 0, 3])},
        outputs={"out": ragged(with_positions(ROWS, [0, 0, 1, 2]), [1, 0, 3])},
    ),
    Case(
        "add_position_encoding counts along axis 1 of a padded batch",
        layer=encode,
        inputs={"input": ROWS.reshape(2, 2, 6)},
        outputs={"out": with_positions(ROWS, [0, 1, 0, 1]).reshape(2, 2, 6)},
    ),
    Case(
        "gives a single pair of columns the longest wave",
        op="add_position_encoding",
        inputs={"X": [[[0.0, 0.0], [0.0, 0.0]]]},
        outputs={"Out": [[[0.0, 1.0], [1e-4, 1.0]]]},
    ),
]
