"""The training loop."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import IO, Any

from paddle._src.reader.types import Reader
from paddle._src.refusals import refuses
from paddle._src.v2 import event, settings
from paddle._src.v2.averages import Averages
from paddle._src.v2.objective import LayerOutputs, Objective
from paddle._src.v2.optimizer import Optimizer
from paddle._src.v2.parameters import Parameters
from paddle._src.v2.topology import Topology
from paddle._src.v2.updates import Updater
from refluid.runtime import Scope

__all__ = ["SGD"]


class SGD:
    """Lowers the sum of one cost layer, or of several, by updating `parameters` in place.

    Args:
        cost: A cost layer, or a list of them.
        parameters: A `Parameters`. Those that it lacks are added, at their first values.
        update_equation: An optimizer of `paddle.v2.optimizer`, whichever its rule.
        extra_layers: Layers that the cost does not need, but evaluators do.
        is_local: Must be True: there are no parameter servers.
        pserver_spec, use_etcd: Have no effect.

    >>> x = layer.data("x", data_type.dense_vector(1))
    >>> y = layer.data("y", data_type.dense_vector(1))
    >>> cost = layer.square_error_cost(layer.fc(x, 1, paddle.activation.Linear()), y)
    >>> descent = paddle.optimizer.Momentum(learning_rate=0.2)
    >>> trainer = paddle.trainer.SGD(cost, paddle.parameters.create(cost), descent)
    >>> batches = paddle.batch(lambda: [([1], [3]), ([-1], [-1])], 2)
    >>> trainer.train(batches, num_passes=10)
    >>> trainer.test(batches).cost < 1e-6
    True
    """

    @refuses(
        "is_local", "is_local=False: refluid does not offer v2's parameter servers", when=False
    )
    def __init__(
        self,
        cost: Any,
        parameters: Parameters,
        update_equation: Optimizer,
        extra_layers: Any = None,
        is_local: bool = True,
        pserver_spec: Any = None,
        use_etcd: bool = True,
    ) -> None:
        if not isinstance(parameters, Parameters):
            raise TypeError("parameters must be a Parameters, such as parameters.create makes")
        if not isinstance(update_equation, Optimizer):
            raise TypeError("update_equation must be an optimizer of paddle.v2")
        self._topology = Topology(cost, extra_layers)
        self._training = Objective(self._topology, training=True)
        self._parameters, self._optimizer = parameters, update_equation
        weights = self._topology.weights.values()
        tunings = {w.name: update_equation.tuning(w) for w in weights if not w.attr.is_static}
        self._updater = Updater(update_equation.rule, tunings)
        window = update_equation.model_average
        self._averages = (
            Averages(list(tunings), window.average_window, window.max_average_window)
            if window and window.average_window > 0
            else None
        )
        parameters.add_missing(weights)
        self._scope()
        parameters.gradients = {}

    def train(
        self,
        reader: Reader,
        num_passes: int = 1,
        event_handler: Callable[[Any], object] | None = None,
        feeding: Any = None,
    ) -> None:
        """Go through a reader of batches. Each call starts the schedule and the averages anew.

        Args:
            reader: A function that yields lists of samples, as `paddle.batch` makes.
            num_passes: How many times to go through it.
            event_handler: A function that is called with each event of `paddle.v2.event`.
            feeding: A dict from data layers' names to columns of a sample, or those names in order.
                By default the columns are in the order that the data layers were made.
        """
        if not callable(reader):
            raise TypeError("reader must be a function that yields batches, as paddle.batch makes")
        tell = event_handler or (lambda event: None)
        feeder, outputs, samples = self._training.network.feeder(feeding), LayerOutputs(), 0
        with self._parameters.lock:
            self._updater.restart()
            self._updater.prune(self._scope())
            if self._averages:
                self._averages.restart()
        for pass_id in range(num_passes):
            tell(event.BeginPass(pass_id))
            tallies = []
            for batch_id, batch in enumerate(filter(len, reader())):
                tell(event.BeginIteration(pass_id, batch_id))
                feed = feeder(batch)
                with self._parameters.lock:  # Batch norms write their statistics.
                    outcome = self._training.run(self._parameters, feed)
                self._parameters.gradients, outputs.outputs = outcome.gradients, outcome.outputs
                tell(event.EndForwardBackward(pass_id, batch_id, outputs))
                samples += len(batch)
                with self._parameters.lock:
                    scope, rate = self._scope(), self._optimizer.rate(samples, pass_id)
                    self._updater.step(scope, outcome.gradients, rate)
                    if self._averages:
                        self._averages.add(scope)
                tallies.append(outcome.tallies)
                cost, metrics = outcome.cost / len(batch), partial(self._metrics, tallies[-1:])
                tell(event.EndIteration(pass_id, batch_id, cost, metrics, outputs))
            with self._parameters.lock:
                self._updater.catch_up(self._scope())
            if self._averages:
                self._averages.end_pass()
            tell(event.EndPass(pass_id, partial(self._metrics, tallies), outputs))

    def test(self, reader: Reader, feeding: Any = None) -> event.TestResult:
        """The cost and the metrics over a reader of batches, in test mode."""
        feeder = self._testing.network.feeder(feeding)
        cost, samples, tallies = 0.0, 0, []
        for batch in filter(len, reader()):
            outcome = self._testing.run(self._parameters, feeder(batch))
            cost, samples = cost + outcome.cost, samples + len(batch)
            tallies.append(outcome.tallies)
        if not samples:
            raise ValueError("the reader gave no samples to test on")
        return event.TestResult(partial(self._metrics, tallies), cost / samples)

    def save_parameter_to_tar(self, f: IO[Any]) -> None:
        """Write the parameters, averaged if the optimizer has a `model_average`."""

        def averaged() -> dict[str, Any]:
            self._updater.catch_up(self._scope())
            return self._averages.means() if self._averages else {}

        self._parameters.write_with(f, averaged)

    @cached_property
    def _testing(self) -> Objective:
        return Objective(self._topology, training=False)

    def _scope(self) -> Scope:
        return self._parameters.scope_for(self._training.network.shapes, settings.place.device)

    def _metrics(self, batches: Sequence[Sequence[Any]]) -> dict[str, float]:
        return {
            evaluator.name + suffix: float(value)
            for evaluator, tallies in zip(self._topology.evaluators, zip(*batches))
            for suffix, value in evaluator.report(tallies).items()
        }
