"""The same job with a bucket as its root. Each kill takes the disk, and the server comes and goes.

Between those kills there are others, after which the disk is put aside and may come back later.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
sys.path.insert(0, str(Path(__file__).parents[1]))

import harness
import s3

from composable_logs import load_run

WIPED = "kill that wipes the disk"
SETTINGS = ("logging.stale_secs=1", "logging.patience_secs=2", "pause=0.06")


class Trial:
    """One run, launched again and again until the bucket has its end."""

    def __init__(self, server, gateway, directory, seed):
        self.server, self.gateway, self.bucket = server, gateway, server.new_bucket()
        self.directory, self.seed, self.rng = Path(directory), seed, random.Random(seed)
        self.disk, self.way = self.directory / "disk", self.rng.choice(["all", "two", "in place"])
        self.faults, self.problems, self.story = Counter(), [], []
        #: A kill comes within so many seconds, which grow while the run gets no further.
        self.window, self.offered = 1.0, 0
        self.env = gateway.environment | {"XDG_CACHE_HOME": str(self.disk)}

    @property
    def job_root(self):
        return self.disk / "composable_logs" / "jobs" / "s3" / self.bucket

    def launch(self, node="node"):
        self.disk.mkdir(exist_ok=True)
        arguments = [harness.JOB, f"seed={self.seed}", f"logging.root_dir=s3://{self.bucket}/logs"]
        env = self.env | {"CHECKPOINTS": self.way, "NODE": node}
        return harness.Process(self.disk, [*arguments, *SETTINGS], env)

    @contextmanager
    def outages(self):
        rng, over = random.Random(-self.seed), threading.Event()

        def come_and_go():
            while not over.wait(rng.expovariate(1 / 3)):
                self.gateway.stop()
                self.faults["server stopped"] += 1
                over.wait(rng.random() ** 3 * 4)
                self.gateway.start()

        def lose_an_answer(request):
            if request.method == "PUT" and rng.random() < 0.03:
                self.faults["answer lost"] += 1
                return "no answer"

        self.gateway.fault = lose_an_answer
        (thread := threading.Thread(target=come_and_go)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            self.gateway.fault = lambda _: None

    def heads(self):
        """By another client. A launch that was killed at once may have only taken a name."""
        client, found = self.server.client, {}
        listed = client.list_objects_v2(Bucket=self.bucket, Prefix="logs/", Delimiter="/")
        for folder in (one["Prefix"] for one in listed.get("CommonPrefixes", ())):
            with self.gateway.turns, suppress(client.exceptions.NoSuchKey):
                stored = client.get_object(Bucket=self.bucket, Key=f"{folder}run.json")
                found[folder] = json.load(stored["Body"])
        return {folder: head for folder, head in found.items() if "id" in head}

    def launch_until_it_ends(self):
        with self.outages():
            while not self._launch() and len(self.problems) < 3:
                pass

    def _launch(self):
        """Returns whether the job has ended with nothing left to do."""
        rng, ending = self.rng, None
        offered = max(
            ((h["bucket"]["marked"] or [0, 0])[1] for h in self.heads().values()), default=0
        )
        self.window = self.window * 1.3 if offered == self.offered else 1.0
        self.offered = offered
        # On another node, it has to wait until the last job's hold is stale.
        job = self.launch(f"node{rng.random()}" if rng.random() < 0.25 else "node")
        if rng.random() < 0.85:
            job.wait_for("restored")
        is_done = ["restored", "3600"] in job.reports and rng.random() < 0.5
        if not is_done and job.runs_for(rng.random() ** 1.5 * self.window):
            ending = rng.choice([*harness.ENDINGS, *["SIGKILL"] * 5])
            job.process.send_signal(harness.ENDINGS[ending])
            if job.runs_for(rng.random() * 2):  # a machine's notice is short
                job.process.kill()
        code, said = job.end(), "".join(job.output)
        restored = [int(report[1]) for report in job.reports if report[0] == "restored"]
        self.story.append(f"{ending}, exit {code}, offered {offered}, restored {restored}")
        if restored and restored[0] < offered:
            self.problems.append(f"it went back to {restored[0]}, though the bucket had {offered}")
        if code and not ending and "cannot be used" not in said + str(job.reports[-1]):
            self.problems.append(f"the job failed by itself: {job.reports[-1]} {job.output[-12:]}")
        if not code and not ending and "still lacks" not in said:
            return True
        self._lose_the_disk(is_a_kill=bool(ending))
        return False

    def _lose_the_disk(self, *, is_a_kill):
        aside, chance = self.directory / "aside", self.rng.random()
        if chance < 0.1:
            self.faults["kill that leaves the disk"] += is_a_kill
            self.story.append("the disk stays")
            if chance < 0.05:
                self.faults["sync"] += 1
                command = [sys.executable, "-m", "composable_logs.cli", "sync", self.disk]
                done = subprocess.run(command, env=os.environ | self.env, capture_output=True)
                self.story.append(f"sync: {done.stdout + done.stderr}")
                self.problems += [done.stderr] * (b"Traceback" in done.stderr)
        elif chance < 0.2 and not aside.exists():
            self.faults["kill that leaves the disk"] += is_a_kill
            self.story.append("the disk is put aside")
            self.disk.rename(aside)
        else:
            self.faults[WIPED] += is_a_kill
            shutil.rmtree(self.disk)
            if aside.exists() and self.rng.random() < 0.4:
                self.faults["old disk back"] += 1
                self.story.append("the old disk is back")
                aside.rename(self.disk)

    def differences(self, expected):
        """In the job's backends, in those that are rebuilt on an empty disk, and at the address."""
        if len(heads := self.heads()) != 1:
            return [f"there are {len(heads)} runs"]
        ((folder, head),) = heads.items()
        wrong = self._compare("as the job left it", expected, self.job_root / folder)
        shutil.rmtree(self.disk)
        if (job := self.launch()).end():
            return [*wrong, f"a last launch failed: {job.output[-12:]}"]
        wrong += self._compare("rebuilt", expected, self.job_root / folder)
        there, here = (
            load_run(p) for p in (f"s3://{self.bucket}/{folder}", self.job_root / folder)
        )
        is_same = there.metrics.equals(here.metrics) and len(there.media) == len(here.media)
        wrong += ["at the address"] * (not is_same or there.status != "finished")
        listed = self.server.client.list_objects_v2(Bucket=self.bucket, Prefix=f"{folder}rank0/")
        own = self.heads()[folder]["bucket"]
        named = sum(map(len, own["files"].values())) + len(own["checkpoints"])
        wrong += [f"{listed['KeyCount']} objects for {named}"] * (listed["KeyCount"] != named)
        return wrong + ["not finished"] * (head["status"] != "finished")

    def _compare(self, what, expected, run):
        found = harness.contents_of(run)
        wrong = [key for key in expected | found if expected.get(key) != found.get(key)]
        for key in wrong:
            difference = harness.first_difference(expected.get(key), found.get(key))
            print(f"seed {self.seed}, {what}, {key}: {difference}")
        return [f"{what}: {key}" for key in wrong]


def trial(server, seed, keep=None):
    with tempfile.TemporaryDirectory() as unbroken, tempfile.TemporaryDirectory() as broken:
        job = harness.Launch(unbroken, seed)
        assert job.end() == 0, job.output
        with s3.Gateway(server) as gateway:
            beset = Trial(server, gateway, broken, seed)
            beset.launch_until_it_ends()
            wrong = beset.problems or beset.differences(harness.contents(unbroken))
        if wrong:
            print(f"seed {seed}, keeping {beset.way}, in order:", *beset.story, sep="\n  ")
        if wrong and keep:
            shutil.copytree(broken, Path(keep, str(seed)))
        return beset.faults, wrong


def run_until(kills, seed, workers=1, keep=None):
    """As `harness.run_until`, counting only the kills that wipe the disk."""
    with s3.Server() as server, tempfile.TemporaryDirectory() as cache:
        os.environ.update(s3.environment(f"http://127.0.0.1:{server.port}"), XDG_CACHE_HOME=cache)
        return harness.trials(
            lambda one: trial(server, one, keep), lambda total: total[WIPED] < kills, seed, workers
        )
