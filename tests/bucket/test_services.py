"""A tracking service gets one true run, from whichever machines the job has had."""

import pytest
import support
from bucket.cloud import expected, train, until
from services.servers import mlflow_points, mlflow_runs

import composable_logs as cl

pytestmark = pytest.mark.warm("services")


def manager(cloud, uri, **options):
    log = cloud.manager("csv", experiment_name=cloud.bucket, run_name="run")
    log.loggers.append(cl.MlflowLogger(tracking_uri=uri, **{"close_timeout": 180} | options))
    return log


def remote(cloud, server):
    """The points of each run that is not superseded, and the number of all."""
    runs = mlflow_runs(client := server.client(), cloud.bucket)
    live = [run for run in runs if "composable_logs.superseded_by" not in run.data.tags]
    return [mlflow_points(client, run) for run in live], len(runs)


def test_a_lost_machines_run_is_superseded_and_a_closed_ones_goes_on(cloud, server):
    log = manager(cloud, server.uri)
    train(log, 10)
    log.log_train_data({"loss": -1}, 11)
    cloud.wait_until_sent(log)
    until(lambda: "(11, -1.0)" in str(remote(cloud, server)))
    log.loggers[-1]._end_sender()
    cloud.lose_the_machine(log)
    for steps in (20, 30):
        with manager(cloud, server.uri) as log:
            train(log, steps)
        assert remote(cloud, server) == ([expected(steps)], 2)
        cloud.wipe()


def test_sync_on_another_machine_sends_what_the_service_lacks(cloud, server, cli):
    with (
        pytest.warns(cl.LoggingWarning, match="MLflow still lacks"),
        manager(cloud, "http://127.0.0.1:9", close_timeout=0) as log,
    ):
        train(log, 10)
    cloud.wipe()
    assert "sent 10 records" in cli("sync", cloud.root, "--tracking-uri", server.uri).out
    cloud.wipe()
    assert "Nothing" in cli("sync", cloud.root).out
    assert remote(cloud, server) == ([expected(10)], 1)
    assert support.points(cloud.address(), "mlflow") == expected(10)
