"""The walk through a root's folders."""

from pathlib import Path

import support

import composable_logs as cl


def test_a_link_that_cannot_be_followed_hides_no_run():
    support.write("logs/a/progress.csv", "step,loss\n1,5\n")
    for place in ("logs", "logs/a"):
        Path(place, "circle").symlink_to("circle")
    assert cl.load_sweep("logs").series("loss").value.tolist() == [5]
    assert cl.load_run("logs/a").metrics.value.tolist() == [5]
