"""Attributes that say nothing about what a saved operator computes."""

from typing import Any

# Why a saved operator could not be translated. A program that has one does not load.
REFUSED = "@REFUSED@"
# Until it is translated, an attribute that is given as variables is an input slot with this prefix.
ATTRIBUTE_SLOT = "@"
# The inputs and attributes of a gradient operator that a script has changed.
EDITED = "@EDITED@"

# Attributes that change no result on an operator that does not take them.
HARMLESS = {
    # Bookkeeping, and the notes of quantization tools.
    *("op_callstack", "op_device", "op_namescope", "op_role", "op_role_var", "with_quant_attr"),
    *("activation_bits", "out_max", "out_min", "out_threshold", "quantization_type"),
    *("quantize_weight_bits", "skip_quant", EDITED),
    # The choice of a kernel or a device, and what the engine may cache or free.
    *("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@", "@ENABLE_CACHE_RUNTIME_CONTEXT@"),
    *("exhaustive_search", "force_cpu", "is_test", "skip_eager_deletion_vars", "use_addto"),
    *("use_cudnn", "use_mkldnn", "workspace_size_MB"),
    # The settings of `fuse_activation` and `fuse_brelu`, which are refused.
    *("fuse_alpha", "fuse_beta", "fuse_brelu_threshold"),
    # Where parameter servers keep a table.
    *("epmap", "height_sections", "remote_prefetch", "table_names", "trainer_id"),
}

# Attributes that change results, with the values at which they do not.
NEUTRAL: dict[str, tuple[Any, ...]] = {
    **{f"Scale_{of}": (1,) for of in ("in", "in_eltwise", "out", "x", "y")},
    **{f"fused_{how}_{of}": ([],) for how in ("reshape", "transpose") for of in ("X", "Y", "Out")},
    "Scale_weights": ([1],),
    "fuse_eltwise": (False,),
    "mkldnn_data_type": ("float32",),
    "multi_precision": (False,),
    "rescale_grad": (1,),
    "use_quantizer": (False,),
    "x_data_format": ("",),
    "y_data_format": ("",),
}


def is_hint(name: str, value: Any) -> bool:
    return name in HARMLESS or value in NEUTRAL.get(name, ())
