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
from itertools import zip_longest
from pathlib import Path

import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

sys.path.insert(0, str(Path(__file__).parent))

import damage
from own_store import OwnStore

from composable_logs import LoggingError, load_run

JOB, APPENDER = (Path(__file__).with_name(name) for name in ("job.py", "appender.py"))
SOURCES = ("csv", "jsonl", "pandas", "tensorboard", "file")
BACKENDS = (*SOURCES, "own")
ENDINGS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "Ctrl-C": signal.SIGINT}
HANDLED = {"exception in a handler": signal.SIGUSR1, "save in a handler": signal.SIGUSR2}
PASSING = (*HANDLED, *HANDLED, "quota", "hanging child", "directory deleted")
#: The series that scripts append. It is checked apart, as the unbroken run has none.
APPENDED = "appended"


class Process:
    """A process, once it is ready, and what it reports."""

    def __init__(self, directory, arguments, env=None):
        self.directory, self.reports, self.output = Path(directory), [], []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command, env = [sys.executable, *map(str, arguments)], os.environ | (env or {})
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

    def wait_for(self, what):
        """Whether it has reported that, and not ended first."""
        while not any(report[0] == what for report in self.reports):
            if not self.runs_for(0.005):
                return False
        return True

    def end(self):
        if self.runs_for(120):
            self.process.kill()
            raise RuntimeError(f"the job in {self.directory} does not end")
        self._reader.join()
        self.process.stdout.close()
        self.process.stdin.close()
        return self.process.returncode


class Launch(Process):
    """One process of the job."""

    def __init__(self, directory, seed, backends=BACKENDS, patience=60, parent=None, flock=True):
        arguments = [JOB, f"seed={seed}", f"logger=[{','.join(backends)},console]"]
        arguments += [f"logging.patience_secs={patience}", f"logging.fork_from={parent or 'null'}"]
        # A backend that is left out of the last attempt would stay short, and rightly so.
        env = {} if len(backends) == len(BACKENDS) else {"MUST_NOT_FINISH": "1"}
        if not flock:
            env["NO_FLOCK"], arguments = "1", [*arguments, "logging.stale_secs=1"]
        super().__init__(directory, arguments, env)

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
        # A backend that loses its directory while it starts is an error, and rightly so.
        elif self.wait_for("restored") and (run := run_in(self.directory)):
            damage.delete_backend(run, name := rng.choice(BACKENDS))
            self.reports.append(["deleted", name])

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
    return contents_of(run_in(directory))


def contents_of(run):
    """All that each backend holds but wall times, by our reader and by the format's own."""
    found = {"status": load_run(run).status}
    for source in (*SOURCES, "journal", None):
        loaded = load_run(run, source)
        numbers, media = (
            frame[frame.scope != APPENDED]
            .drop(columns="wall_time")
            .sort_values(["scope", "name"], kind="stable")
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
    return {key: held for key, held in found.items() if APPENDED not in key}


def appended_values(directory):
    """Those of the journal, and of each backend."""
    run = run_in(directory)
    frames = {source: load_run(run, source).metrics for source in (None, *SOURCES)}
    found = {source: frame[frame.scope == APPENDED].value for source, frame in frames.items()}
    found["own"] = [r.values[0] for r in OwnStore(run / "own").read() if r.scope == APPENDED]
    return {source: sorted(values) for source, values in found.items()}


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
        #: The run that the job is a fork of, and the values that scripts have flushed.
        self.parent, self.flushed = None, []
        #: A job that stands still, until the next has taken it for dead.
        self.frozen = None
        #: What happened, in order. A seed does not fix the timing, so it may not happen again.
        self.story = []

    def launch_until_it_ends(self):
        while not self._launch():
            if self.rng.random() < 0.15 and (run := run_in(self.directory)):
                damage.delete_backend(run, name := self.rng.choice(BACKENDS))
                self.faults["directory deleted"] += 1
                self.story.append(f"{name} deleted")
            if self.rng.random() < 0.15 and (run := self._run_with_a_checkpoint()):
                self.faults["fork"] += 1
                self.parent = run.rename(self.directory / f"parent{self.faults['fork']}")
                self.story.append("fork")

    def _last_saved(self):
        return max((int(report[1]) for report in self.reports if report[0] == "saved"), default=0)

    def _run_with_a_checkpoint(self):
        is_copying = self.parent and self.parent.exists()
        is_ready = self._last_saved() and not is_copying and not self.frozen
        return run_in(self.directory) if is_ready else None

    def _script(self):
        """One that appends, and waits for the word to begin."""
        if self.rng.random() < 0.3 and (run := self._run_with_a_checkpoint()):
            self.faults["appending script"] += 1
            first = 100 * self.faults["appending script"]
            return Process(self.directory, [APPENDER, run, first, self._last_saved()])
        return None

    def _end_script(self, script, faults):
        if self.rng.random() < 0.4 and script.runs_for(self.rng.random() * 0.4):
            script.process.kill()
            faults.append("appending script killed")
        if script.end() not in (0, -signal.SIGKILL):
            self.problems.append(f"the script failed by itself: {script.output[-12:]}")
        self.flushed += [int(report[1]) for report in script.reports if report[0] == "flushed"]
        # What a script has flushed is promised to outlive it, and not the machine.
        for path in self.directory.glob("logs/*/journal/appended/*/*"):
            script.reports.append(["synced", path.stat().st_ino, 2**62, time.time_ns()])

    def wrongly_appended(self):
        """A script that was killed may have written one more than it reported."""
        found = appended_values(self.directory)
        values = found[None]
        is_right = len(set(values)) == len(values) and set(self.flushed) <= set(values)
        return [f"appended, in {s}" for s, held in found.items() if held != values or not is_right]

    def _freeze(self):
        job = Launch(self.directory, self.seed, parent=self.parent, flock=False)
        job.wait_for("restored")
        if job.runs_for(self.seconds * self.rng.random() ** 2 / 2):
            job.process.send_signal(signal.SIGSTOP)
            self.faults["taken for dead, and back"] += 1
            self.frozen = job
        job.runs_for(0.2)
        self._check(job, 0 if self.frozen else job.end(), ["frozen"], [])

    def _thaw(self, successor):
        frozen, self.frozen = self.frozen, None
        successor.wait_for("restored")
        successor.runs_for(self.seconds * self.rng.random() / 4)
        frozen.process.send_signal(signal.SIGCONT)
        code = frozen.end()
        last = [report for report in frozen.reports if report[0] != "synced"][-1]
        if code and "taken over" not in " ".join(last):
            said = code, last, frozen.output[-12:]
            self.problems.append(f"the job that came back failed otherwise: {said}")

    def _launch(self):
        """Returns whether the job has ended with nothing left to do."""
        rng, backends, faults = self.rng, BACKENDS, []
        if rng.random() < 0.15:
            self._freeze()
        if rng.random() < 0.25:  # with one that takes every call, for the others to be filled from
            backends = sorted({rng.choice(["jsonl", "own"]), *rng.sample(BACKENDS, 2)})
            faults.append("other backends")
        planned = rng.choices(PASSING, k=rng.randint(0, 4))
        script, patience = self._script(), 0.3 if "hanging child" in planned else 60
        job = Launch(self.directory, self.seed, backends, patience, self.parent)
        if self.frozen:
            self._thaw(job)
        if script:
            print(file=script.process.stdin, flush=True)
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
        if script:
            self._end_script(script, faults)
        self._check(job, code, faults, script.reports if script else [])
        if self.parent and any(report[0] == "restored" for report in job.reports):
            shutil.rmtree(self.parent, ignore_errors=True)
        if code == -signal.SIGKILL and rng.random() < 0.5 and (run := run_in(self.directory)):
            damage.lose_unsynced_ends(run, self.synced, rng)
            faults.append("unsynced ends lost")
            self.story.append(faults[-1])
        self.faults.update(faults)
        # A child that is behind at the very end says so, and the next launch lets it catch up.
        said = "".join(job.output + (script.output if script else []))
        is_behind = (
            re.search("is incomplete|could not be written", said) or "directory deleted" in faults
        )
        is_behind = is_behind or "has not reached" in said or "appending script killed" in faults
        is_behind = is_behind or any(self.directory.glob("logs/*/*/.late-write"))
        return code == 0 and not is_behind

    def _check(self, job, code, faults, beside):
        self.reports += job.reports
        did = [" ".join(r) for r in job.reports if r[0] in ("restored", "saved", "deleted")]
        self.story.append(f"{faults}, exit {code}, {job.process.args[3]}: {', '.join(did)}")
        syncs = sorted(
            (r for r in job.reports + beside if r[0] == "synced"), key=lambda r: int(r[3])
        )
        self.synced |= {int(r[1]): int(r[2]) for r in syncs}
        kinds = Counter(report[0] for report in job.reports)
        stopped = bool(ENDINGS.keys() & faults) or code == -signal.SIGKILL
        if code and not stopped and "quota" not in faults:
            self.problems.append(f"the job failed by itself: {job.reports[-1]} {job.output[-12:]}")
        if kinds["refused"] and "quota" not in faults:
            self.problems.append(f"the job was refused: {job.reports[-1]}")
        if not code and kinds["raised"] != kinds["caught"]:
            self.problems.append("a handler's exception did not reach the loop")


def first_difference(expected, found):
    """Where two texts or lists part, either of which may be missing."""
    expected, found = (
        held.splitlines() if isinstance(held, str | bytes) else held or []
        for held in (expected, found)
    )
    lengths = f"{len(found)} long for {len(expected)}"
    for at, (wanted, got) in enumerate(zip_longest(expected, found)):
        if wanted != got:
            return f"{lengths}; at {at}, {got!r:.100} for {wanted!r:.100}"
    return lengths


def trial(seed, keep=None):
    """Returns counts, and what is wrong. A run that is wrong is copied into `keep`."""
    with tempfile.TemporaryDirectory() as unbroken, tempfile.TemporaryDirectory() as broken:
        job = Launch(unbroken, seed)
        assert job.end() == 0, job.output
        beset = Trial(broken, seed, time.monotonic() - job.began)
        beset.launch_until_it_ends()
        try:
            expected, found = contents(unbroken), contents(broken)
            wrong = [key for key in expected | found if expected.get(key) != found.get(key)]
            for key in wrong:
                print(f"seed {seed}, {key}: {first_difference(expected.get(key), found.get(key))}")
            wrong += beset.wrongly_appended()
        except LoggingError as error:
            wrong = [f"it cannot be read: {error}"]
        wrong += beset.problems + ["a lost checkpoint"] * lost_checkpoints(beset.reports)
        if wrong:
            print(f"seed {seed}, in order:", *beset.story, sep="\n  ")
        if wrong and keep:
            shutil.copytree(broken, Path(keep, str(seed), "broken"))
            shutil.copytree(unbroken, Path(keep, str(seed), "unbroken"))
        return beset.faults, wrong


def run_until(faults, seed, workers=1, keep=None):
    """Returns the faults of each kind, the number of runs, and what was wrong."""
    return trials(lambda one: trial(one, keep), lambda total: total.total() < faults, seed, workers)


def trials(trial, goes_on, seed, workers):
    total, wrong, seeds, runs = Counter(), [], iter(range(seed, 10**9)), []

    def work(_):
        while goes_on(total):
            counts, found = trial(one := next(seeds))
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
    parser.add_argument("--bucket", type=int, metavar="KILLS", help="with a bucket as the root")
    options = vars(parser.parse_args())
    faults, kills = options.pop("faults"), options.pop("bucket")
    if kills:
        from in_a_bucket import run_until
    total, runs, wrong = run_until(kills or faults, **options)
    print(*wrong, *(f"{count:5} {fault}" for fault, count in total.most_common()), sep="\n")
    print(f"{total.total()} faults in {runs} runs: {len(wrong)} differences or lost checkpoints")
    sys.exit(bool(wrong))
