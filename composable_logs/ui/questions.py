"""What the page may ask, and the checks on it."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, TypeVar, get_type_hints

from composable_logs.analysis.curves import Band
from composable_logs.analysis.estimates import Statistic
from composable_logs.analysis.scoring import Pick
from composable_logs.core.errors import ConfigError
from composable_logs.core.schema import checked

Answer = dict[str, Any]
_Question = TypeVar("_Question")


@dataclass(kw_only=True)
class Changes:
    """What has changed in the table of runs, since a tick of one start of the server."""

    boot: str = ""
    since: int = 0


@dataclass(kw_only=True)
class Selection:
    """Runs by name, or all of them."""

    runs: list[str] | None = None


@dataclass(kw_only=True)
class Grouping(Selection):
    """How the runs fall into groups. `where` may be a shorter way to say which runs they are."""

    by: list[str] | None = None
    over: list[str] | None = None
    each: bool = False
    where: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Drawing:
    """The part of a chart that is in view, and the tokens of the traces that the page has."""

    window: tuple[float, float] = (-math.inf, math.inf)
    known: Mapping[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class Chart(Grouping, Drawing):
    """The curves of a metric."""

    metric: str
    statistic: Statistic = "mean"
    band: Band = "ci"
    smooth: float = 0
    x: Literal["step", "time"] = "step"

    def __post_init__(self) -> None:
        if self.smooth > 1 and self.smooth % 1:
            raise ConfigError(f"smooth is a weight below 1 or a whole number, not {self.smooth}")


@dataclass(kw_only=True)
class Scores:
    """One number of a metric for every run."""

    metric: str
    value: Pick = "last"


@dataclass(kw_only=True)
class Run:
    """One run's facts."""

    run: str


@dataclass(kw_only=True)
class Marks(Run):
    """Where checkpoints and resumes lie on a curve."""

    metric: str
    x: Literal["step", "time"] = "step"


@dataclass(kw_only=True)
class Code(Run):
    """What an attempt ran. The first is number 1."""

    attempt: int


@dataclass(kw_only=True)
class Medium(Run):
    """One of the values of a name that are no numbers: the last, unless an index is given."""

    name: str
    index: int | None = None
    known: str = ""


@dataclass(kw_only=True)
class System(Run, Drawing):
    """The lines of a system metric."""

    name: str


def parsed(kind: type[_Question], given: object) -> _Question:
    """Raises ConfigError for a question that the page would not ask."""
    if not isinstance(given, dict):
        raise ConfigError("a question is a JSON object")
    hints = get_type_hints(kind)
    window = given.get("window") if hints.pop("window", None) else None
    rest = {key: value for key, value in given.items() if not (key == "window" and window)}
    values = checked("", {key: value for key, value in rest.items() if value is not None}, hints)
    for part in fields(kind):  # type: ignore[arg-type]
        if part.name not in values and part.default is MISSING is part.default_factory:
            raise ConfigError(f"the question has no {part.name}")
    return kind(**values, **({"window": _window(window)} if window else {}))


def _window(given: object) -> tuple[float, float]:
    match given:
        case [int() | float() as low, int() | float() as high] if low < high:
            return float(low), float(high)
    raise ConfigError("a window is two numbers, the lower first")
