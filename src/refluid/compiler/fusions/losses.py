"""Goes from logits to a loss without keeping the probabilities."""

from collections import Counter

from refluid.compiler.graph import Node, Value
from refluid.compiler.pattern import Op, PatternPass, Var
from refluid.core.interpreter import bind
from refluid.ops.autodiff.tape import detach
from refluid.ops.nn.softmax import softmax, softmax_loss

_SOFTMAX = Op("softmax", X=Var("logits"), axis=-1)


# A softmax that only a cross entropy reads becomes part of it.
fuse_softmax_loss = PatternPass("fuse_softmax_loss")


@fuse_softmax_loss.rewrites(Op("softmax_with_cross_entropy"))
def _softmax_apart(root: Node, uses: Counter[Value]) -> tuple[None, Value]:
    if uses[root.output]:
        logits = bind(detach, root["Logits"])
        bind(softmax, logits, axis=root.attrs["axis"], out={"Out": root.output})
    return None, bind(softmax_loss, *root.inputs, **root.attrs)


@fuse_softmax_loss.rewrites(
    Op("cross_entropy", X=_SOFTMAX, soft_label=False) | Op("cross_entropy2", X=_SOFTMAX)
)
def _cross_entropy(root: Node, logits: Value) -> Value:
    return bind(softmax_loss, logits, root["Label"], ignore_index=root.attrs["ignore_index"])
