"""Beset a real Hydra job with faults, relaunch it until it ends, and compare the result."""

import argparse
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

sys.path.insert(0, str(Path(__file__).parent))

import damage
from own_store import OwnStore

from composable_logs import load_run

JOB = Path(__file__).with_name("job.py")
SOURCES = ("csv", "jsonl", "pandas", "tensorboard", "file")
BACKENDS = (*SOURCES, "own")
ENDINGS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "Ctrl-C": signal.SIGINT}
HANDLED = {"exception in a handler": signal.SIGUSR1, "save in a handler": signal.SIGUSR2}
PASSING = (*HANDLED, *HANDLED, "quota", "hanging child", "directory deleted")


class Launch:
    """One process of the job, and what it reports."""

    def __init__(self, directory, seed, backends=BACKENDS, patience=60):
        self.directory, self.reports, self.output = Path(directory), [], []
        command = [sys.executable, JOB, f"seed={seed}", f"logger=[{','.join(backends)},console]"]
        command.append(f"logging.patience_secs={patience}")
        # A backend that is left out of the last attempt would stay short, and rightly so.
        env = os.environ | ({} if len(backends) == len(BACKENDS) else {"MUST_NOT_FINISH": "1"})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, cwd=directory, env=env, text=True, **pipes)
        self._ready = threading.Event()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        self._ready.wait()
        self.began = time.monotonic()

    def _read(self):
        for line in self.process.stdout:
            if line.startswith("@ "):
                self.reports.append(line.split()[1:])
                self._ready.set()
            elif line.strip():
                self.output.append(line)
        self._ready.set()

    def runs_for(self, seconds):
        """Whether it is still alive after so long."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.poll() is None

    def end(self):
        if self.runs_for(120):
            self.process.kill()
            raise RuntimeError(f"the job in {self.directory} does not end")
        self._reader.join()
        self.process.stdout.close()
        return self.process.returncode

    def suffer(self, fault, rng):
        if fault in HANDLED:
            self.process.send_signal(HANDLED[fault])
        elif fault == "quota":
            self._limit_files(rng.choice([300, 5000, 50_000, 200_000]))
            self.runs_for(rng.random() * 0.15)
            self._limit_files(resource.RLIM_INFINITY)
        elif fault == "hanging child":
            (self.directory / "hang").touch()
            self.runs_for(rng.random() * 0.6)
            if rng.random() < 0.7:
                (self.directory / "hang").unlink()
        elif run := run_in(self.directory):
            damage.delete_backend(run, rng.choice(BACKENDS))

    def _limit_files(self, size):
        with suppress(ProcessLookupError):
            resource.prlimit(
                self.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
            )


def run_in(directory):
    runs = [path.parent for path in Path(directory).glob("logs/*/run.json")]
    assert len(runs) < 2, runs
    return runs[0] if runs else None


def contents(directory):
    """All that each backend holds but wall times, by our reader and by the format's own."""
    run = run_in(directory)
    found = {"status": load_run(run).status}
    for source in (*SOURCES, "journal", None):
        loaded = load_run(run, source)
        numbers, media = (
            frame.drop(columns="wall_time").sort_values(["scope", "name"], kind="stable")
            for frame in (loaded.metrics, loaded.media)
        )
        found[f"{source} numbers"] = numbers.to_csv(index=False)
        found[f"{source} media"] = media.to_numpy().tolist()
    for path in (*run.glob("csv/*.csv"), *run.glob("pandas/*.csv")):
        table = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False)
        found[str(path.relative_to(run))] = table.drop(columns="wall_time").to_csv()
    found |= {path.name: pd.read_pickle(path).to_csv() for path in run.glob("pandas/*.pkl")}
    found |= {f"file/{path.name}": path.read_bytes() for path in run.glob("file/*.csv")}
    events = EventAccumulator(str(run / "tensorboard"), {"scalars": 0}).Reload()
    for tag in events.Tags()["scalars"]:
        found[f"tag {tag}"] = repr([(event.step, event.value) for event in events.Scalars(tag)])
    for record in OwnStore(run / "own").read():
        for name, value in record.items():
            point = record.step, getattr(value, "png", repr(value))
            found.setdefault(f"own {record.scope}/{name}", []).append(point)
    return found


def lost_checkpoints(reports):
    """How often the job went back behind a checkpoint that `save_data` had returned from."""
    lost = newest = 0
    for what, *step in reports:
        if what in ("restored", "saved"):
            lost += what == "restored" and int(step[0]) < newest
            newest = int(step[0])
    return lost


class Trial:
    """One run, with fault after fault until it ends."""

    def __init__(self, directory, seed, seconds):
        self.directory, self.seed, self.seconds = Path(directory), seed, seconds
        self.rng = random.Random(seed)
        self.faults, self.reports, self.problems, self.synced = Counter(), [], [], {}

    def launch_until_it_ends(self):
        while not self._launch():
            if self.rng.random() < 0.15 and (run := run_in(self.directory)):
                damage.delete_backend(run, self.rng.choice(BACKENDS))
                self.faults["directory deleted"] += 1

    def _launch(self):
        """Returns whether the job has ended with nothing left to do."""
        rng, backends, faults = self.rng, BACKENDS, []
        if rng.random() < 0.25:  # with one that takes every call, for the others to be filled from
            backends = sorted({rng.choice(["jsonl", "own"]), *rng.sample(BACKENDS, 2)})
            faults.append("other backends")
        planned = rng.choices(PASSING, k=rng.randint(0, 4))
        job = Launch(self.directory, self.seed, backends, 0.3 if "hanging child" in planned else 60)
        # Mostly early, where the rewind is, and now and then late enough to get to the end.
        pause = self.seconds * rng.random() ** 3 * 1.2 / (len(planned) + 1)
        for fault in planned:
            if job.runs_for(pause):
                faults.append(fault)
                job.suffer(fault, rng)
        # Once it has done its last step, it is more often left to end.
        is_done = ["restored", "3600"] in job.reports and rng.random() < 0.5
        if not is_done and job.runs_for(pause):
            faults.append(rng.choice([*ENDINGS, "SIGKILL"]))
            job.process.send_signal(ENDINGS[faults[-1]])
        code = job.end()
        (self.directory / "hang").unlink(missing_ok=True)
        self._check(job, code, faults)
        if code == -signal.SIGKILL and rng.random() < 0.5 and (run := run_in(self.directory)):
            damage.lose_unsynced_ends(run, self.synced, rng)
            faults.append("unsynced ends lost")
        self.faults.update(faults)
        # A child that is behind at the very end says so, and the next launch lets it catch up.
        said = "".join(job.output)
        is_behind = (
            re.search("is incomplete|could not be written", said) or "directory deleted" in faults
        )
        return code == 0 and not is_behind

    def _check(self, job, code, faults):
        self.reports += job.reports
        self.synced |= {int(r[1]): int(r[2]) for r in job.reports if r[0] == "synced"}
        kinds = Counter(report[0] for report in job.reports)
        stopped = bool(ENDINGS.keys() & faults) or code == -signal.SIGKILL
        if code and not stopped and "quota" not in faults:
            self.problems.append(f"the job failed by itself: {job.reports[-1]} {job.output[-12:]}")
        if kinds["refused"] and "quota" not in faults:
            self.problems.append(f"the job was refused: {job.reports[-1]}")
        if not code and kinds["raised"] != kinds["caught"]:
            self.problems.append("a handler's exception did not reach the loop")


def trial(seed, keep=None):
    """Returns counts, and what is wrong. A run that is wrong is copied into `keep`."""
    with tempfile.TemporaryDirectory() as unbroken, tempfile.TemporaryDirectory() as broken:
        job = Launch(unbroken, seed)
        assert job.end() == 0, job.output
        beset = Trial(broken, seed, time.monotonic() - job.began)
        beset.launch_until_it_ends()
        expected, found = contents(unbroken), contents(broken)
        wrong = [key for key in expected | found if expected.get(key) != found.get(key)]
        wrong += beset.problems + ["a lost checkpoint"] * lost_checkpoints(beset.reports)
        if wrong and keep:
            shutil.copytree(broken, Path(keep, str(seed), "broken"))
            shutil.copytree(unbroken, Path(keep, str(seed), "unbroken"))
        return beset.faults, wrong


def run_until(faults, seed, workers=1, keep=None):
    """Returns the faults of each kind, the number of runs, and what was wrong."""
    total, wrong, seeds, runs = Counter(), [], iter(range(seed, 10**9)), []

    def work(_):
        while total.total() < faults:
            counts, found = trial(one := next(seeds), keep)
            total.update(counts)
            runs.append(one)
            wrong.extend(f"seed {one}: {what}" for what in found)
            print(
                f"seed {one}: {counts.total()} faults, {len(found)} wrong {found[:3]}", flush=True
            )

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))
    return total, len(runs), wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=2001, help="go on until there were this many")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--keep", help="a directory for the runs that come out wrong")
    total, runs, wrong = run_until(**vars(parser.parse_args()))
    print(*wrong, *(f"{count:5} {fault}" for fault, count in total.most_common()), sep="\n")
    print(f"{total.total()} faults in {runs} runs: {len(wrong)} differences or lost checkpoints")
    sys.exit(bool(wrong))
