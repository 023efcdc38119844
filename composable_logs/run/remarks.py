"""What a user is told about params, so that two experiments are never taken for one in silence."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from composable_logs.core.errors import announce, warn
from composable_logs.run.comparison import Comparison, change_text
from composable_logs.run.job import Job
from composable_logs.run.params import flat_params, is_ignored, is_stand_in
from composable_logs.run.secrets import MASK, Secrets

_MASKED_INSIDE = re.compile(r"([\w.-]+)(?:=|': )'?\*\*\*")
#: transformers makes these from the time and the host, or from where the run lies.
_DIFFER_BY_THEMSELVES = ("*.logging_dir", "*.output_dir", "*.run_name", "*.transformers_version")


def on_masked_params(job: Job, secrets: Secrets, *, resumed: bool) -> None:
    """Name those that were masked for their names alone."""
    flat = flat_params(job.params)
    in_doubt = [key for key, value in job.volatile.items() if is_stand_in(value)]
    masked = [key for key, value in flat.items() if value == MASK and not secrets.is_declared(key)]
    # Their values look generated, and their names do not say so.
    unsure = [k for k, value in flat.items() if any(map(secrets.is_doubtful, _hidden(k, value)))]
    if in_doubt := in_doubt or (unsure if resumed else []):
        warn(
            f"taken for secrets, and masked: {', '.join(dict.fromkeys(in_doubt + masked))}. For "
            f"plain settings, set logging.public_keys=[{','.join(in_doubt)}]. For secrets, set "
            "logging.secret_keys, so that their values play no part in finding the run"
        )
    elif masked:
        announce(
            f"Masked as secrets, and not compared on resume: {', '.join(masked)}. "
            "logging.public_keys takes those that are none; logging.secret_keys confirms the others"
        )


def _hidden(key: str, value: Any) -> list[str]:
    """The keys that are masked in a param: its own, or those inside a text or a list."""
    return [key] if value == MASK else _MASKED_INSIDE.findall(repr(value))


def on_resuming(name: str, comparison: Comparison) -> None:
    if comparison.changed:
        warn(f"{name} is resumed with other values for {', '.join(comparison.changed)}")
    if keys := comparison.unknown:
        warn(
            f"{name} is resumed, though it cannot be told whether {', '.join(keys)} had the same "
            "values then. Give params as numbers and text, or list these in logging.resume_ignore"
        )


def on_telling_parts(name: str, changed: Mapping[str, Mapping[str, Any]]) -> None:
    if changed:
        shown = (change_text(key, change) for key, change in changed.items())
        warn(
            f"{name} is resumed with another {', '.join(shown)}, as a value with ${{now:}} or "
            "${hydra:} in it counts by its unresolved text. If this is another experiment, put "
            "what differs into a param of its own. If not, list it in logging.resume_ignore"
        )


def on_trainer_params(
    name: str,
    changed: Mapping[str, Mapping[str, Any]],
    all_changed: Mapping[str, Mapping[str, Any]],
    ignore: Sequence[str],
) -> None:
    """For params from `log_params` that differ from an earlier attempt's.

    One that has changed just as a param of the app has is taken for a copy of it, and not named.
    """
    of_app = [change for key, change in all_changed.items() if key not in changed]
    unexplained = [
        change_text(key, change, 60)
        for key, change in sorted(changed.items())
        if change not in of_app and not is_ignored(key, [*ignore, *_DIFFER_BY_THEMSELVES])
    ]
    if unexplained:
        warn(
            f"{name} is resumed, and log_params gives other values for "
            f"{', '.join(unexplained[:8])}. Those do not tell runs apart: if this is another "
            "experiment, give them in params= or the app's config. If not, list them in "
            "logging.resume_ignore"
        )
