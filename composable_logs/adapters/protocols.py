"""What d3rlpy asks of a logger."""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class LoggerAdapter(Protocol):
    """Receives one training's params, metrics and models."""

    def write_params(self, params: dict[str, Any]) -> None: ...

    def before_write_metric(self, epoch: int, step: int) -> None: ...

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None: ...

    def after_write_metric(self, epoch: int, step: int) -> None: ...

    def watch_model(self, epoch: int, step: int) -> None: ...

    def save_model(self, epoch: int, algo: Any) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class LoggerAdapterFactory(Protocol):
    """Makes an adapter when a training starts."""

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> LoggerAdapter: ...


def gradients(algo: Any) -> dict[str, Any]:
    """An algorithm's gradients by parameter; none before it is built, or during warm-up."""
    impl = getattr(algo, "impl", None)
    return {} if impl is None else dict(impl.modules.get_gradients())
