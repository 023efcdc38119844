"""What is wrong with an address, or with the way to it, shows at the start."""

import multiprocessing
import os
import sys
from pathlib import Path

import pytest
import support
from bucket.cloud import expected, points, train

import composable_logs as cl


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no bucket", "NoSuchBucket.*Create the bucket"),
        ("wrong key", "403.*Check the credentials"),
        ("no keys", "there are no credentials"),
        ("no server", "no answer from the server"),
        ("no scheme", "must begin with https://"),
    ],
)
def test_an_error_names_the_cause_and_no_secret(cloud, monkeypatch, fault, message, resume):
    root = "s3://no-such-bucket/x" if fault == "no bucket" else cloud.root
    if fault == "wrong key":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-other")
    elif fault == "no keys":
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    elif fault == "no server":
        cloud.gateway.stop()
    elif fault == "no scheme":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"127.0.0.1:{cloud.gateway.port}")
    with pytest.raises(cl.LoggingError, match=f"s3://.* cannot be used: .*{message}") as caught:
        cl.compose_logger(f"logging.root_dir={root}", f"logging.resume={resume}")
    assert "dummy" not in str(caught.value) and "127.0.0.1" not in str(caught.value)
    assert not os.listdir() and not list(cloud.disk.rglob("run.json"))


def test_a_profile_gives_the_keys_and_the_endpoint(cloud, monkeypatch):
    lines = (
        f"{key} = {os.environ[key.upper()]}"
        for key in ("aws_access_key_id", "aws_secret_access_key")
    )
    text = "\n".join(["[profile lab]", *lines, f"endpoint_url = {os.environ['AWS_ENDPOINT_URL']}"])
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    # A client that overlooked the profile's endpoint would stop at this proxy, on loopback.
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(support.write("../config", text)))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    with cloud.manager("csv") as log:
        train(log, 10)
    assert cloud.head()["status"] == "finished"


@pytest.mark.parametrize("root", ["s3://", "s3://key:secret@b/x", "s3://b/../x", "s3://b/a\nb"])
def test_an_address_that_is_none_is_refused(cloud, root):
    with pytest.raises(cl.ConfigError) as caught:
        cloud.manager("csv", root_dir=root).restore_data()
    assert "secret" not in str(caught.value) and not cloud.gateway.seen


@pytest.mark.parametrize("spelling", ["s3://{}", "s3://{}/", "S3://{}//a/", Path("s3://{}/a")])
def test_an_address_may_be_spelled_in_several_ways(cloud, spelling):
    root = type(spelling)(str(spelling).format(cloud.bucket))
    with cloud.manager("csv", root_dir=root) as log:
        train(log, 10)
    assert list(cl.load_sweep(root).runs.last_step) == [10]


@pytest.mark.parametrize("name", ["a b+c", "100%25 #1?", "é損&=;", "[*]{~}'\""])
def test_a_name_stays_as_it_is(cloud, name):
    for steps in (10, 20):
        cloud.wipe()
        with cloud.manager("csv", root_dir=f"{cloud.root}/{name}", run_name=name) as log:
            assert train(log, steps) == steps - 10
    assert cloud.head(f"{name}/{name}")["name"] == name
    assert list(cl.load_sweep(cloud.root).runs.run) == [f"{name}/{name}"]
    assert points(cloud.address(f"{name}/{name}")) == expected(20)


@pytest.mark.parametrize("key", ["resume", "append_to", "fork_from"])
def test_an_address_with_no_run_is_named(cloud, key):
    with pytest.raises(cl.ConfigError, match=f"logging.{key} .* none at {cloud.root}/slip"):
        cloud.manager("csv", **{key: cloud.address("slip")}).restore_data()


def test_a_runs_address_is_no_root(cloud):
    with cloud.manager("csv") as log:
        train(log, 10)
    with pytest.raises(cl.ConfigError, match=f"is a run.*logging.resume={cloud.address()}$"):
        cloud.manager("csv", root_dir=cloud.address()).restore_data()


def test_a_local_run_is_not_resumed_as_if_it_were_safe(cloud):
    with support.manager("csv") as local:
        train(local, 10)
    with pytest.raises(cl.ConfigError, match=r"not in a bucket.*logging\.fork_from"):
        cloud.manager("csv", resume=local.run_dir).restore_data()


def test_a_local_run_that_was_uploaded_by_hand_is_explained(cloud):
    with support.manager("csv") as local:
        train(local, 10)
    cloud.write("run.json", (local.run_dir / "run.json").read_bytes())
    with (
        pytest.warns(cl.LoggingWarning, match="copied there from a local directory"),
        pytest.raises(cl.LoggingError, match="there is no run at"),
    ):
        cl.load_run(cloud.address())


def test_a_launch_that_fails_to_begin_lets_go(cloud):
    with cloud.manager("csv") as log:
        train(log, 10)
    with pytest.raises(cl.ConfigError, match="resume_epoch is 7"):
        cloud.manager("csv", resume_epoch=7).restore_data()
    head = cloud.head()
    assert (head["status"], len(head["attempts"]), head["bucket"]["holder"][-1]) == (
        "finished",
        1,
        False,
    )


def test_the_missing_extra_is_named(cloud):
    code = f"""
import sys, composable_logs as cl
sys.modules["obstore"] = None
cl.compose_logger("logging.root_dir={cloud.root}")
"""
    assert "pip install '.[s3]'" in support.python("-c", code, check=False).stderr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_logs_through_its_parent_and_cannot_hang_on_the_bucket(cloud):
    def work():
        log.log({"from the worker": 1}, 1)
        with pytest.raises(cl.LoggingError, match="spawn"):
            cl.load_run(cloud.address())
        sys.exit(7)

    with cloud.manager("csv") as log:
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join(60)
    assert worker.exitcode == 7
    assert points(cloud.address()) == {"from the worker": [(1, 1)]}


def test_check_says_where_the_run_goes_and_asks_no_server(cloud, cli):
    assert f"sent to     {cloud.root}/<run>" in cli("check", f"logging.root_dir={cloud.root}").out
    assert not cloud.gateway.seen
