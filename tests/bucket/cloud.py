"""A bucket, machines that come and go, and a small training whose result is known."""

import json
import os
import shutil
from pathlib import Path

import support
from services.servers import until

import composable_logs as cl

EPOCH = 10


class Cloud:
    def __init__(self, gateway, directory, monkeypatch):
        self.gateway, self.client = gateway, gateway.server.client
        self.bucket = gateway.server.new_bucket()
        self.root = f"s3://{self.bucket}/team/logs"
        self._directory, self._patch = directory, monkeypatch
        self.on("first")

    def on(self, machine):
        """From now on, this process and those that it starts see that machine's disk."""
        self.disk = self._directory / machine
        (self.disk / "work").mkdir(parents=True, exist_ok=True)
        self._patch.chdir(self.disk / "work")
        self._patch.setenv("XDG_CACHE_HOME", str(self.disk / "cache"))

    def wipe(self):
        """The next machine has the same paths, and nothing in them."""
        os.chdir(self._directory)
        shutil.rmtree(self.disk)
        self.on(self.disk.name)

    def manager(self, *kinds, **options):
        """With a round of uploads six times a second."""
        usual = {"root_dir": self.root, "stale_secs": 1, "flush_secs": 0.1, "resume": True}
        usual |= {"timestamp": "none", "experiment_name": "run", "record_code": False}
        return support.manager(*kinds, **usual | options)

    def address(self, name="run"):
        return f"{self.root}/{name}"

    # By boto3

    def objects(self, name="run"):
        pages = self.client.get_paginator("list_objects_v2")
        prefix = f"team/logs/{name}/"
        found = pages.paginate(Bucket=self.bucket, Prefix=prefix).search("Contents[].Key")
        return sorted(key.removeprefix(prefix) for key in found if key)

    def read(self, key, name="run"):
        with self.gateway.turns:  # moto fails to read an object that is being replaced
            stored = self.client.get_object(Bucket=self.bucket, Key=f"team/logs/{name}/{key}")
            return stored["Body"].read()

    def write(self, key, data, name="run"):
        self.client.put_object(Bucket=self.bucket, Key=f"team/logs/{name}/{key}", Body=data)

    def delete(self, name="run"):
        for key in self.objects(name):
            self.client.delete_object(Bucket=self.bucket, Key=f"team/logs/{name}/{key}")

    def head(self, name="run"):
        return json.loads(self.read("run.json", name))

    def checkpoints(self, name="run"):
        """The names of those that `run.json` offers."""
        saved = self.head(name)["bucket"]["checkpoints"].values()
        return [one["key"].rpartition("/")[2] for one in saved]

    def wait_until_sent(self, log):
        log.flush()
        end, name = log._ready().recorder.fanout.journal.end, log.run_dir.name
        until(lambda: self.head(name)["journal_end"] >= end, 60)

    def lose_the_machine(self, log):
        support.crash(log)
        self.wipe()


def expected(steps):
    return {"train/loss": [(step, step * (step + 1) / 2) for step in range(1, steps + 1)]}


def by_epoch(log, epoch, state):
    path = log.run_dir / "checkpoints" / f"{epoch}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(state))
    return path


def in_place(log, epoch, state):
    (path := log.run_dir / "last.json").write_text(json.dumps(state))
    return path


def keeping_two(log, epoch, state):
    (log.run_dir / "checkpoints" / f"{epoch - 2}.json").unlink(missing_ok=True)
    return by_epoch(log, epoch, state)


def as_a_directory(log, epoch, state):
    (path := log.run_dir / f"epoch {epoch}" / "shards").mkdir(parents=True, exist_ok=True)
    (path / "empty").touch()
    (path / "état #1%.json").write_text(json.dumps(state))
    shutil.rmtree(log.run_dir / f"epoch {epoch - 2}", ignore_errors=True)
    return path.parent


def beside_the_script(log, epoch, state):
    Path("model.json").write_text(json.dumps(state))
    return "model.json"


def elsewhere(log, epoch, state):
    (path := Path.cwd().parent / f"scratch-{epoch}.json").write_text(json.dumps(state))
    return path


def state_in(path):
    path = Path(path)
    return json.loads((next(path.rglob("*.json")) if path.is_dir() else path).read_text())


def train(log, steps, save=by_epoch):
    """Each value needs the checkpoint's state. Returns the step that it went on from."""
    start = log.restore_data()[1]
    state = state_in(log.checkpoint_path) if start else 0
    for step in range(start + 1, steps + 1):
        state += step
        log.log_train_data({"loss": state}, step)
        if step % EPOCH == 0:
            log.save_data(step // EPOCH, step, 0, lambda e, *_, s=state: save(log, e, s))
    return start


def train_on(log, first, last, save=by_epoch):
    """The same, with no look at a checkpoint."""
    for step in range(first, last + 1):
        log.log_train_data({"loss": (state := step * (step + 1) // 2)}, step)
        if step % EPOCH == 0:
            log.save_data(step // EPOCH, step, 0, lambda e, *_, s=state: save(log, e, s))


def points(address):
    return support.points(address) if cl.load_run(address).metrics.size else {}
