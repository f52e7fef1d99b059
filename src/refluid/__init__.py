"""refluid runs PaddlePaddle Fluid programs unmodified. Programs use it as `import paddle.fluid`."""

from refluid.activation import activate

__version__ = "0.1.0"
__all__ = ["__version__", "activate"]
