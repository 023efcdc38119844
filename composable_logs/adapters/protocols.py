"""What d3rlpy asks of a logger."""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class LoggerAdapter(Protocol):
    """The receiver of one training's params, metrics and models.

    `epoch` and `step` are the training's epoch and its total number of steps.
    """

    def write_params(self, params: dict[str, Any]) -> None:
        """Store the training's settings."""

    def before_write_metric(self, epoch: int, step: int) -> None:
        """Called before the metrics of one commit."""

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        """Store one metric's mean since the last commit."""

    def after_write_metric(self, epoch: int, step: int) -> None:
        """Called after the last metric of a commit."""

    def watch_model(self, epoch: int, step: int) -> None:
        """Store what is wanted of the algorithm's gradients. Called at the end of each commit."""

    def save_model(self, epoch: int, algo: Any) -> None:
        """Store the algorithm, as by `algo.save(path)`. d3rlpy passes its total step as `epoch`."""

    def close(self) -> None:
        """Called when the training ends."""


@runtime_checkable
class LoggerAdapterFactory(Protocol):
    """A maker of adapters, as d3rlpy's `fit(logger_adapter=...)` takes one."""

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> LoggerAdapter:
        """Return the adapter for a training of `algo`. Called once, when that starts."""


def gradients(algo: Any) -> dict[str, Any]:
    """An algorithm's gradients by parameter; none before it is built, or during warm-up."""
    impl = getattr(algo, "impl", None)
    return {} if impl is None else dict(impl.modules.get_gradients())
