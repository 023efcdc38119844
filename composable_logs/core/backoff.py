"""The pause before another try."""

import math


def backoff(earlier_pauses: int, first: float, longest: float = math.inf) -> float:
    """In seconds. Each pause is twice the one before, from `first` up to `longest`."""
    return min(math.ldexp(first, min(earlier_pauses, 64)), longest)  # a float would overflow
