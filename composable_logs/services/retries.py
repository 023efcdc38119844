"""Repeating the single HTTP request that failed, and waiting as long as the server asks.

MLflow's client either sleeps for minutes or raises without the response, and so without its
`Retry-After`. Starting over at each error gets nowhere if the server refuses every fifth request,
since connecting takes more than four.
"""

import re
import time
from collections.abc import Callable
from itertools import count
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from composable_logs.core.backoff import backoff

_TOO_MANY_REQUESTS = 429
#: The statuses of errors that may pass by themselves.
_PASSING = frozenset({408, 500, 502, 503, 504})
_REPEATS = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
#: A request that is held up for longer is reported.
_QUIET_SECONDS = 10.0


def install(report: Callable[[str | None], None]) -> None:
    """Take over the retrying for all of `requests`. Only the sender's own process may do this.

    `report` gets the cause of a long wait, and None when it is over.
    """
    send_once = HTTPAdapter.send
    not_before = 0.0

    def send(adapter: HTTPAdapter, request: Any, *args: Any, **kwargs: Any) -> requests.Response:
        nonlocal not_before
        adapter.max_retries = Retry(0, read=False)
        began, reported = time.monotonic(), False
        # After any error but 429, the server may have made the run or the experiment all the same.
        repeats = 0 if request.path_url.endswith("/create") else _REPEATS
        for tries in count():
            if not_before - began > _QUIET_SECONDS:
                reported = True
                report(f"the server is busy, and the next try is in {_until(not_before):.0f} s")
            time.sleep(_until(not_before))
            pause = backoff(tries, _FIRST_PAUSE, _LONGEST_PAUSE)
            try:
                response = send_once(adapter, request, *args, **kwargs)
            except requests.ConnectionError as error:
                if tries >= repeats or isinstance(error, requests.Timeout):
                    raise
                not_before = time.monotonic() + pause
            else:
                status = response.status_code
                if status != _TOO_MANY_REQUESTS and status not in _PASSING:
                    break
                not_before = time.monotonic() + max(pause, _retry_after(response))
                if status != _TOO_MANY_REQUESTS and tries >= repeats:
                    break
                response.close()
            if not isinstance(request.body, bytes | str | None):
                requests.utils.rewind_body(request)
        if reported:
            report(None)
        return response

    HTTPAdapter.send = send  # type: ignore[method-assign,assignment]


def _until(moment: float) -> float:
    return max(moment - time.monotonic(), 0)


def _retry_after(response: requests.Response) -> float:
    """The header holds seconds or a date."""
    header = response.headers.get("Retry-After", "0")
    if re.fullmatch(r"\d{1,6}\.\d+", header):  # not in the standard, but gateways send it
        return float(header)
    try:
        return Retry().parse_retry_after(header)
    except InvalidHeader:
        return 0
