"""A parameter as a layer declares it."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paddle._src.fluid.framework import as_list
from paddle._src.v2 import settings
from paddle._src.v2.attr import ParameterAttribute
from refluid.formats.v2_tar import encode_config

_order = itertools.count()


@dataclass(frozen=True, eq=False)
class Weight:
    """`dims` is the shape in a tar, which may be empty, and `shape` the one that Fluid wants."""

    name: str
    dims: tuple[int, ...]
    shape: tuple[int, ...]
    attr: ParameterAttribute
    is_statistic: bool = False
    order: int = field(default_factory=_order.__next__)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def draw(self) -> np.ndarray:
        """First values."""
        if self.attr.initializer:
            return np.asarray(self.attr.initializer(self.name))
        mean, spread = self._distribution()
        if self.attr.initial_min is None:
            return settings.random.standard_normal(self.size, np.float32) * spread + mean
        return settings.random.uniform(mean - spread, mean + spread, self.size)

    def config(self) -> bytes:
        """The ParameterConfig that goes beside the values in a tar."""
        attr, (mean, spread) = self.attr, self._distribution()
        optional: dict[str, Any] = {
            "learning_rate": attr.learning_rate,
            "momentum": attr.momentum,
            "decay_rate": attr.l2_rate,
            "decay_rate_l1": attr.l1_rate,
            "gradient_clipping_threshold": attr.gradient_clipping_threshold,
            "update_hooks": [vars(hook) for hook in as_list(attr.update_hooks)] or None,
            "is_static": attr.is_static or None,
            "is_shared": self.is_statistic or None,
            "sparse_update": attr.sparse_update or None,
            "sparse_remote_update": attr.sparse_update or None,
        }
        return encode_config(
            self.name,
            self.size,
            self.dims,
            initial_mean=mean,
            initial_std=spread,
            initial_strategy=int(attr.initial_min is not None),
            initial_smart=attr.is_smart,
            **{name: value for name, value in optional.items() if value is not None},
        )

    def _distribution(self) -> tuple[float, float]:
        """The mean, and the deviation or half the range."""
        attr = self.attr
        if attr.initial_min is not None and attr.initial_max is not None:
            mean = (attr.initial_min + attr.initial_max) / 2
            return mean, mean - attr.initial_min
        if attr.is_smart:
            return 0.0, 1 / math.sqrt(self.dims[0] if self.dims else self.size)
        return attr.initial_mean or 0.0, 0.01 if attr.initial_std is None else attr.initial_std
