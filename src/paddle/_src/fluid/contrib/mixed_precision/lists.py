"""Which operators run in float16."""

from collections.abc import Collection

white_list = {"conv2d", "matmul", "mul"}
black_list = {
    *("cos_sim", "cross_entropy", "cross_entropy2", "exp", "log", "mean", "softmax", "square"),
    *("sigmoid_cross_entropy_with_logits", "softmax_with_cross_entropy", "sum"),
}
gray_list = {
    *(f"elementwise_{how}" for how in ("add", "sub", "mul", "div", "max", "min", "pow", "mod")),
    *("batch_norm", "cast", "dropout", "elementwise_floordiv", "fill_constant", "flatten2"),
    *("gather", "gaussian_random", "gaussian_random_batch_size_like", "leaky_relu", "lookup_table"),
    *("get_tensor_from_selected_rows", "pool2d", "pool3d", "rank", "relu", "relu6", "reshape2"),
    *("scale", "sigmoid", "sign", "slice", "soft_relu", "stack", "tanh", "top_k", "transpose2"),
    *("uniform_random_batch_size_like", "unstack"),
}


class AutoMixedPrecisionLists:
    """Operator types by precision: `white_list` in float16, `gray_list` as their inputs are.

    Those in `black_list`, or in no list, run in float32.

    Args:
        custom_white_list, custom_black_list: Types to move into those lists.
        custom_black_varnames: An operator that reads or writes one of these runs in float32.
    """

    def __init__(
        self,
        custom_white_list: Collection[str] | None = None,
        custom_black_list: Collection[str] | None = None,
        custom_black_varnames: Collection[str] | None = None,
    ) -> None:
        white, black = set(custom_white_list or ()), set(custom_black_list or ())
        if both := white & black:
            raise ValueError(f"{sorted(both)} cannot be in both the white and the black list")
        self.white_list = (white_list - black) | white
        self.black_list = (black_list - white) | black
        self.gray_list = gray_list - white - black
        self.black_varnames = None if custom_black_varnames is None else set(custom_black_varnames)
