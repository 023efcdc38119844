"""Random logs, saves, crashes and resumes, against a model of the promise.

The model keeps the calls that survive, and says what a run that made only those would hold.
"""

import tempfile

import pytest
import support
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import composable_logs as cl

AXES = {"train": 1, "test": 1, "update": 2, "info": 0, "metrics": 3}
child = st.tuples(st.integers(1, 5), st.sampled_from(["last", "last", "sum", "max"]))
action = st.one_of(
    st.tuples(st.sampled_from(list(AXES)), st.integers(0, 3), st.sampled_from(["a", "ab", "b"])),
    st.tuples(st.sampled_from(list(AXES)), st.integers(0, 1), st.just("a")),
    st.tuples(st.just("save")),
    st.tuples(st.just("crash"), st.sampled_from(["flushed", "unflushed", "exception"])),
)


def expected_points(calls, interval, how):
    """Each series of a run that made these calls, one for each step of a scope, and closed."""
    found = {}
    for scope in AXES:
        own = [(step, values) for s, step, values in calls if s == scope]
        last, window = None if scope == "metrics" else -1, {}
        for i, (step, values) in enumerate(own):
            window = {} if how == "last" else window
            for name, value in values.items():
                window.setdefault(name, []).append(value)
            closing = how != "last" and i == len(own) - 1
            if last is None or step - last >= interval or closing:
                for name, held in window.items():
                    series = name if scope == "metrics" else f"{scope}/{name}"
                    found.setdefault(series, []).append(
                        (step, (max if how == "max" else sum)(held))
                    )
                last, window = step, {}
    return found


@pytest.mark.filterwarnings("ignore:nothing was written")
@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.fixed_dictionaries(dict.fromkeys(support.STORES, child)), st.lists(action, min_size=12))
def test_a_resumed_run_reads_like_one_that_made_only_the_surviving_calls(children, actions):
    def launch():
        intervals = ("train_interval", "test_interval", "update_interval", "info_interval")
        loggers = {
            kind: support.STORES[kind](reduce=how, **dict.fromkeys((*intervals, "interval"), n))
            for kind, (n, how) in children.items()
        }
        return cl.LoggerManager(loggers, root_dir=root, resume=True)

    with tempfile.TemporaryDirectory() as root:
        log, calls, steps, mark = launch(), [], [0, 0, 0, 0], None
        for value, (kind, *details) in enumerate([*actions, ("save",)]):
            if kind == "save":
                log.save_data(*steps[:3])
                mark = list(steps), len(calls)
            elif kind == "crash":
                if details == ["exception"]:
                    log.close("failed")
                else:
                    support.crash(log, flush=details == ["flushed"])
                steps, before = (list(mark[0]), mark[1]) if mark else ([0, 0, 0, 0], 0)
                late = [c for c in calls[before:] if mark and c[0] != "metrics"]
                calls[before:] = [c for c in late if c[1] <= steps[AXES[c[0]]]]
                log = launch()
                assert log.restore_data() == tuple(steps[:3])
            else:
                steps[AXES[kind]] += details[0]
                step, values = steps[AXES[kind]], dict.fromkeys(details[1], value)
                if not any(call[:2] == (kind, step) for call in calls):
                    (log.log if kind == "metrics" else getattr(log, f"log_{kind}_data"))(
                        values, step
                    )
                    calls.append((kind, step, values))
        log.close()
        for kind, (interval, how) in children.items():
            found = support.points(support.only_run(root), kind)
            assert found == expected_points(calls, interval, how), kind
