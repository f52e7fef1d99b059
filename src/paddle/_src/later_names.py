"""Tells the names of PaddlePaddle 2's own API from Fluid's."""

_MODULES = """
    amp audio autograd base callbacks fft framework geometric hapi hub io jit linalg metric nn onnx
    optimizer profiler quantization signal sparse tensor text vision
    static.nn static.amp static.InputSpec distributed.fleet distributed.init_parallel_env
"""
_FUNCTIONS = """
    DataParallel Model Tensor abs add arange argmax argmin argsort assign bmm cast clip concat cos
    cumsum divide einsum empty equal exp expand eye flatten flip float32 float64 full full_like
    gather get_default_dtype get_device grad int32 int64 is_tensor linspace load log matmul max
    maximum mean meshgrid min minimum mm multiply no_grad nonzero normal ones ones_like pow rand
    randint randn reshape save seed set_default_dtype set_device shape sin slice sort split sqrt
    square squeeze stack subtract sum summary tanh tile to_tensor topk transpose uniform unique
    unsqueeze where zeros zeros_like
"""
_NAMES = {tuple(f"paddle.{name}".split(".")) for name in (_MODULES + _FUNCTIONS).split()}


def is_later_name(dotted: str) -> bool:
    parts = tuple(dotted.split("."))
    return parts[:2] in _NAMES or parts[:3] in _NAMES
