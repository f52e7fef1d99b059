"""Saving and loading."""

from paddle._src.fluid.io.models import load_inference_model, save_inference_model
from paddle._src.fluid.io.state import load, load_program_state, save, set_program_state
from paddle._src.fluid.io.variables import (
    get_program_parameter,
    get_program_persistable_vars,
    is_belong_to_optimizer,
    is_parameter,
    is_persistable,
    load_params,
    load_persistables,
    load_vars,
    save_params,
    save_persistables,
    save_vars,
)
