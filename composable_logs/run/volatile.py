"""Values from `${now:}` or `${hydra:}`, of which a part may still tell experiments apart."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from composable_logs.run.job import Job
from composable_logs.run.manifest import Manifest
from composable_logs.run.params import flat_params, is_ignored

_TELLING = re.compile(r"\$\{\s*(oc\.env\s*:|hydra\s*[:.]\s*(job\.num|runtime\.choices)\b)")
_OF_THE_LAUNCH = re.compile(r"\$\{\s*(now\s*:|hydra\s*[:.](?!\s*(job\.num|runtime\.choices)\b))")


def telling_differences(run: Manifest, job: Job, ignore: Sequence[str]) -> dict[str, Any]:
    """For params with the same unresolved text: the two values, if they differ in a telling part.

    Such a part comes from the environment, the job's number, or the choice of a config group.
    """
    found = {}
    texts = {k: v for k, v in job.volatile.items() if isinstance(v, str) and _TELLING.search(v)}
    stored, given = (flat_params(run.app_params()), flat_params(job.params)) if texts else ({}, {})
    for key in (key for key in texts if key in stored and not is_ignored(key, ignore)):
        pattern = re.compile("".join(map(_pattern, _parts(texts[key]))), re.DOTALL)
        if pattern.fullmatch(str(given.get(key))) and not pattern.fullmatch(str(stored[key])):
            found[key] = {"from": stored[key], "to": given[key]}
    return found


def _parts(text: str) -> Iterator[str]:
    """Plain text and outermost interpolations."""
    depth, part = 0, ""
    for token in re.split(r"(\$\{|\})", text):
        part += token
        depth = max(depth + (token == "${") - (token == "}"), 0)
        if not depth:
            yield part
            part = ""
    yield part


def _pattern(part: str) -> str:
    """A telling part must be what it is for this job. Any other interpolation may be anything."""
    from omegaconf import DictConfig  # a program with no config need not wait for it

    from composable_logs.run.resolve import resolved

    if _TELLING.search(part) and not _OF_THE_LAUNCH.search(part):
        part = str(resolved(DictConfig({"part": part}))["part"])
    return ".*" if part.startswith("${") else re.escape(part)
