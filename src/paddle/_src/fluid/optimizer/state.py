"""What an optimizer keeps between steps, and how dygraph mode saves and restores that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import VarBase, Variable, in_dygraph_mode, mode, unique_name
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.decays import LearningRateDecay, _LearningRateEpochDecay
from refluid.ir import VarType
from refluid.runtime.locking import training_step


class OptimizerState:
    """The learning rate, and accumulators that are named after their parameters."""

    helper: LayerHelper

    def __init__(self, learning_rate: Any, name: str | None) -> None:
        self._learning_rate = learning_rate
        self._name = name
        if in_dygraph_mode():
            self._schedule_name = name or unique_name.generate("optimizer")
        self._accumulators: dict[str, dict[str, Variable]] = defaultdict(dict)
        self._opti_name_list: list[str] = []
        # What `set_dict` gave for the accumulators that are yet to be made.
        self._accumulators_holder: dict[str, Any] | None = None

    def get_opti_var_name_list(self) -> list[str]:
        """The names of the accumulators made so far."""
        return self._opti_name_list

    def state_dict(self) -> dict[str, Any]:
        """The live accumulators by their names, and where the learning rate's schedule stands."""
        mode.require_dygraph("state_dict")
        state: dict[str, Any] = self._named_accumulators()
        if isinstance(rate := self._learning_rate, LearningRateDecay):
            state["LR_Scheduler"] = rate.state_dict()
            if not isinstance(rate, _LearningRateEpochDecay):
                step = np.array([rate.step_num], "int32")
                state["global_step"] = VarBase(step, name="global_step")
        return state

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, or change nothing. Accumulators made later are filled too."""
        mode.require_dygraph("set_dict")
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"set_dict takes a dict, not {type(state_dict).__name__}")
        held = {k: v.numpy() if isinstance(v, VarBase) else v for k, v in state_dict.items()}
        values = [(var, _take(held, var)) for var in self._named_accumulators().values()]
        if isinstance(rate := self._learning_rate, LearningRateDecay):
            _resume(rate, held)
        with training_step:
            for var, value in values:
                var.set_value(value)
        self._accumulators_holder = held if state_dict else None

    def load(self, stat_dict: Mapping[str, Any]) -> None:
        """1.5's way to resume a schedule, from what `dygraph.load_persistables` gives second."""
        mode.require_dygraph("load")
        if isinstance(self._learning_rate, LearningRateDecay):
            if self._schedule_name not in stat_dict:
                raise RuntimeError(f"no learning rate was loaded for {self._schedule_name!r}")
            self._learning_rate.set_dict(stat_dict[self._schedule_name])

    def _named_accumulators(self) -> dict[str, Any]:
        return {var.name: var for kind in self._accumulators.values() for var in kind.values()}

    def _add_accumulator(
        self,
        name: str,
        param: Variable,
        dtype: Any = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
        type: VarType | None = None,
        device: str | None = None,
    ) -> Variable:
        name = self._prefixed(name)
        if param.name in self._accumulators[name]:
            if in_dygraph_mode():
                return self._accumulators[name][param.name]
            raise ValueError(
                f"this optimizer already keeps a {name} for {param.name!r}: "
                "make a new one for each minimize"
            )
        var = self.helper.create_global_variable(
            persistable=True,
            name=unique_name.generate(f"{param.name}_{name}"),
            dtype=dtype or param.dtype,
            type=type or param.type,
            shape=param.shape if shape is None else shape,
            belong_to_optimizer=True,
        )
        self.helper.set_variable_initializer(var, Constant(float(fill_value)))
        if isinstance(var, VarBase):
            var.stop_gradient = var.mutable = True
            if self._accumulators_holder is not None:
                var.set_value(_take(self._accumulators_holder, var))
        self._opti_name_list.append(var.name)
        self._accumulators[name][param.name] = var
        return var

    def _get_accumulator(self, name: str, param: Variable) -> Variable:
        found = self._accumulators.get(self._prefixed(name), {}).get(param.name)
        if found is None:
            raise ValueError(f"this optimizer keeps no {name} for {param.name!r}")
        return found

    def _prefixed(self, name: str) -> str:
        return name if self._name is None else f"{self._name}_{name}"


def _take(state: dict[str, Any], var: VarBase) -> np.ndarray:
    """Remove an accumulator's value from a state, if it fits."""
    if var.name not in state:
        raise AssertionError(
            f"the optimizer's state has no {var.name!r}: build the model and the optimizer in the "
            "order of the script that saved it, in a new guard"
        )
    value = np.asarray(state[var.name])
    if (list(value.shape), value.dtype) != (var.shape, var.dtype.numpy):
        raise AssertionError(f"{var.name!r} is {var.spec}, not {value.dtype}{list(value.shape)}")
    del state[var.name]
    return value


def _resume(rate: LearningRateDecay, state: Mapping[str, Any]) -> None:
    """The files of early releases have only `global_step`."""
    by_steps = not isinstance(rate, _LearningRateEpochDecay)
    if (key := "global_step" if by_steps else "LR_Scheduler") not in state:
        raise AssertionError(f"the optimizer's state has no {key!r}, for {type(rate).__name__}")
    step = np.asarray(state[key]).item() if by_steps else None
    if "LR_Scheduler" in state:
        rate.set_dict(state["LR_Scheduler"])
    if step is not None:
        rate.step_num = step
