"""Processes that share a folder, die, fall silent or run out of disk."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

import jaxworld as jw
from jaxworld.train import sweep
from jaxworld.train.sweeps import claims
from jaxworld.train.sweeps.claims import Claims

# Forks before JAX has started, which spares each process the imports.
PRELUDE = """
import os, signal, sys, time, pathlib
import optuna
from jaxworld.train import sweep
from jaxworld.train.sweeps import sweeping, worker

sweeping.write_results = worker.write_results = lambda *_: None

def fork(work):
    if pid := os.fork():
        return pid
    work()
    os._exit(0)

def status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def log(name, *words):
    with open(name, "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")
"""


def run_script(folder, text):
    (folder / "script.py").write_text(PRELUDE + text)
    subprocess.run([sys.executable, "script.py"], cwd=folder, check=True, timeout=600)


def never(trial):
    raise KeyboardInterrupt(f"trial {trial.number} ran again")


def test_a_kill_at_any_write_loses_and_repeats_nothing(tmp_path):
    """One sweep is killed before its first write, another before its second, and so on to the last."""
    config = {"search": "random", "trials": 2, "seeds": 2, "space": {"x": {"low": 0.0, "high": 1.0}}}
    run_script(
        tmp_path,
        f"""
def run(moment, fatal):
    left = moment
    def before(call):
        def counted(*arguments):
            nonlocal left
            left -= 1
            if fatal and left < 0:
                die()
            return call(*arguments)
        return counted
    os.fsync, os.unlink, os.truncate = map(before, (os.fsync, os.unlink, os.truncate))

    def function(trial):
        for step in range(len(list(trial.folder.iterdir())), 2):
            trial.report(step, step)
            before(lambda: None)()
            (trial.folder / str(step)).touch()
            log(f"{{moment}}.log", trial.number, trial.seed, step, trial.settings["x"])
        return trial.settings["x"] + trial.seed
    sweep({config!r}, f"out{{moment}}", function)

moment = 0
while status(fork(lambda: run(moment, True))) == -signal.SIGKILL:
    for reports in pathlib.Path(f"out{{moment}}").rglob("*.jsonl"):
        with reports.open("a") as file:
            file.write("\\n[7, 0.")
    assert status(fork(lambda: run(moment, False))) == 0
    moment += 1
""",
    )
    logs = [path.read_text() for path in tmp_path.glob("*.log")]
    assert len(logs) > 30
    assert len(set(logs)) == 1
    assert len(set(logs[0].splitlines())) == len(logs[0].splitlines()) == 8
    for number in range(2):
        (result,) = {path.read_text() for path in tmp_path.glob(f"out*/trials/000{number}/result.json")}
        assert json.loads(result)["curves"] == [{"0": 0, "1": 1}] * 2


def test_processes_share_the_trials_and_outlive_one_that_a_trial_kills(tmp_path):
    config = {"search": "tpe", "trials": 24, "space": {"x": {"low": 0.0, "high": 1.0}}}
    run_script(
        tmp_path,
        f"""
def function(trial):
    log("calls", os.getpid(), trial.number, trial.settings["x"])
    while len({{line.split()[0] for line in open("calls")}}) < 3:
        time.sleep(0.01)
    if trial.number == 12 and not (trial.folder / "died").exists():
        (trial.folder / "died").touch()
        die()
    return trial.settings["x"]

pids = [fork(lambda: sweep({config!r}, "out", function)) for _ in range(3)]
assert sorted(map(status, pids)) == [-signal.SIGKILL, 0, 0]

def poison(trial):
    return trial.number or die()

for _ in range(worker.SUSPECT_DEATHS + 1):
    assert status(fork(lambda: sweep({{"space": {{"x": [0, 1]}}}}, "poisoned", poison))) == -signal.SIGKILL
""",
    )
    calls = Counter(tuple(line.split()[1:]) for line in (tmp_path / "calls").read_text().splitlines())
    rows = sweep(config, tmp_path / "out", never).trials
    assert calls == {(str(row.number), str(row.mean)): 1 + (row.number == 12) for row in rows}
    assert len(rows) == 24
    assert [path.parent.name for path in tmp_path.glob("poisoned/trials/*/result.json")] == ["0001"]


def elsewhere(folder, monkeypatch):
    """A process on another host, whose pid happens to be a live one here."""
    with monkeypatch.context() as patch:
        patch.setattr(claims, "_machine", lambda: "another host")
        return Claims(folder / ".clock", "their team")


def test_another_hosts_trial_is_taken_over_only_after_silence(tmp_path, monkeypatch):
    theirs, ours, rival = elsewhere(tmp_path, monkeypatch), *(Claims(tmp_path / ".clock", "team") for _ in range(2))
    first = theirs.offer(tmp_path)
    assert theirs.take(first)
    assert ours.offer(tmp_path) is None

    os.utime(tmp_path / ".claim-0", (0, 0))
    second, also_second = ours.offer(tmp_path), rival.offer(tmp_path)
    assert (second.deaths, first.lost) == (("their team",), False)
    assert (ours.take(second), rival.take(also_second), first.lost) == (True, False, True)
    ours.release()
    assert rival.offer(tmp_path).deaths == ("their team",)


def test_a_holder_keeps_touching_its_claim(tmp_path, monkeypatch):
    beaten, touch = threading.Semaphore(0), os.utime
    monkeypatch.setattr(claims, "_BEATS_A_LEASE", 3000)
    with elsewhere(tmp_path, monkeypatch) as theirs:
        theirs.take(theirs.offer(tmp_path))
        touch(tmp_path / ".claim-0", (0, 0))
        with monkeypatch.context() as patch:
            patch.setattr(os, "utime", lambda path: (touch(path), beaten.release()))
            assert beaten.acquire(timeout=120)
        assert Claims(tmp_path / ".clock", "team").offer(tmp_path) is None


def test_a_process_that_was_replaced_leaves_its_trial(tmp_path):
    seen = []

    def function(trial):
        seen.append("start")
        if len(seen) == 1:
            (trial.folder.parent / ".claim-1").touch()
        trial.report(0, 0)
        seen.append("went on")
        return len(seen)

    assert sweep({"space": {"x": [1]}}, tmp_path, function).best.mean == 3
    assert seen == ["start", "start", "went on"]


@pytest.mark.parametrize(
    ("trouble", "raised"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), jw.JaxworldError),
        (KeyboardInterrupt(), KeyboardInterrupt),
        (SystemExit(128 + signal.SIGTERM), SystemExit),
    ],
)
def test_a_full_disk_or_a_signal_fails_no_trial(tmp_path, trouble, raised):
    config, calls = {"space": {"x": [1, 2]}, "seeds": 2}, []

    def function(trial):
        calls.append((trial.number, trial.seed))
        if len(calls) == 2:
            raise trouble
        return 1

    with pytest.raises(raised):
        sweep(config, tmp_path, function)
    assert [row.state for row in sweep(config, tmp_path, function).trials] == ["complete"] * 2
    assert calls == [(0, 0), (0, 1), (0, 1), (1, 0), (1, 1)]
