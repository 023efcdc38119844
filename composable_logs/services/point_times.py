"""Times that keep equal points apart, for a service that stores identical ones only once."""

from collections.abc import Hashable

_REMEMBERED = 100_000


class PointTimes:
    """The times that recent points have taken. A point gets the first millisecond, from its own
    on, that no equal point has.

    The same points in the same order get the same times, so sending them again adds nothing. Nor
    does it if an earlier release sent each with its own time, as that time is among those given.
    """

    def __init__(self) -> None:
        # For a point and a time that is taken, the next time that may be free.
        self._recent: dict[tuple[Hashable, int], int] = {}
        self._older: dict[tuple[Hashable, int], int] = {}

    def take(self, point: Hashable, millis: int) -> int:
        if len(self._recent) >= _REMEMBERED:
            self._older, self._recent = self._recent, {}
        tried = [millis]
        while later := self._recent.get((point, millis)) or self._older.get((point, millis)):
            tried.append(millis := later)
        for moment in tried:
            self._recent[point, moment] = millis + 1
        return millis
