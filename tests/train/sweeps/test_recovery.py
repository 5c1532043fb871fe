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
from jaxworld.train.sweeps.claims import ClaimHolder

# The scripts fork their workers before JAX has started, which spares each worker the imports.
PRELUDE = """
import os, signal, sys, time, pathlib
import optuna
from jaxworld.train import sweep
from jaxworld.train.sweeps import run as sweep_run, worker

sweep_run.write_results = worker.write_results = lambda *_: None

def fork(work):
    if pid := os.fork():
        return pid
    work()
    os._exit(0)

def exit_code(pid):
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


def must_not_run(trial):
    raise KeyboardInterrupt(f"trial {trial.number} ran again")


def test_a_kill_at_any_write_loses_and_repeats_nothing(tmp_path):
    """One sweep is killed before its first write, another before its second, and so on to the last."""
    config = {"search": "random", "trials": 2, "seeds": 2, "space": {"x": {"low": 0.0, "high": 1.0}}}
    run_script(
        tmp_path,
        f"""
def run(moment, fatal):
    writes_left = moment
    def die_before(call):
        def counted(*arguments):
            nonlocal writes_left
            writes_left -= 1
            if fatal and writes_left < 0:
                die()
            return call(*arguments)
        return counted
    os.fsync, os.unlink, os.truncate = map(die_before, (os.fsync, os.unlink, os.truncate))

    def function(trial):
        for step in range(len(list(trial.folder.iterdir())), 2):
            trial.report(step, step)
            die_before(lambda: None)()
            (trial.folder / str(step)).touch()
            log(f"{{moment}}.log", trial.number, trial.seed, step, trial.settings["x"])
        return trial.settings["x"] + trial.seed
    sweep({config!r}, f"out{{moment}}", function)

moment = 0
while exit_code(fork(lambda: run(moment, True))) == -signal.SIGKILL:
    for reports in pathlib.Path(f"out{{moment}}").rglob("*.jsonl"):
        with reports.open("a") as file:
            file.write("\\n[7, 0.")
    assert exit_code(fork(lambda: run(moment, False))) == 0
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
assert sorted(map(exit_code, pids)) == [-signal.SIGKILL, 0, 0]

def poison(trial):
    return trial.number or die()

for _ in range(worker.DEATHS_TO_SUSPECT + 1):
    assert exit_code(fork(lambda: sweep({{"space": {{"x": [0, 1]}}}}, "poisoned", poison))) == -signal.SIGKILL
""",
    )
    calls = Counter(tuple(line.split()[1:]) for line in (tmp_path / "calls").read_text().splitlines())
    rows = sweep(config, tmp_path / "out", must_not_run).trials
    assert calls == {(str(row.number), str(row.mean)): 1 + (row.number == 12) for row in rows}
    assert len(rows) == 24
    assert [path.parent.name for path in tmp_path.glob("poisoned/trials/*/result.json")] == ["0001"]


def holder_on_another_host(folder, monkeypatch):
    """A process on another host, whose pid happens to be a live one here."""
    with monkeypatch.context() as patch:
        patch.setattr(claims, "_machine_id", lambda: "another host")
        return ClaimHolder(folder / ".clock", "their launch")


def test_another_hosts_trial_is_taken_over_only_after_silence(tmp_path, monkeypatch):
    theirs = holder_on_another_host(tmp_path, monkeypatch)
    ours = ClaimHolder(tmp_path / ".clock", "our launch")
    rival = ClaimHolder(tmp_path / ".clock", "our launch")
    first = theirs.next_claim(tmp_path)
    assert theirs.take(first)
    assert ours.next_claim(tmp_path) is None

    os.utime(tmp_path / ".claim-0", (0, 0))
    second = ours.next_claim(tmp_path)
    also_second = rival.next_claim(tmp_path)
    assert (second.deaths, first.is_lost) == (("their launch",), False)
    assert (ours.take(second), rival.take(also_second), first.is_lost) == (True, False, True)
    ours.release_all()
    assert rival.next_claim(tmp_path).deaths == ("their launch",)


def test_heartbeats_keep_a_claim_alive(tmp_path, monkeypatch):
    heartbeats = threading.Semaphore(0)
    touch = os.utime

    def touch_and_count(path):
        touch(path)
        heartbeats.release()

    monkeypatch.setattr(claims, "_HEARTBEATS_PER_LEASE", 3000)
    with holder_on_another_host(tmp_path, monkeypatch) as theirs:
        theirs.take(theirs.next_claim(tmp_path))
        touch(tmp_path / ".claim-0", (0, 0))
        with monkeypatch.context() as patch:
            patch.setattr(os, "utime", touch_and_count)
            assert heartbeats.acquire(timeout=120)
        assert ClaimHolder(tmp_path / ".clock", "our launch").next_claim(tmp_path) is None


def test_a_process_that_was_replaced_leaves_its_trial(tmp_path):
    events = []

    def function(trial):
        events.append("start")
        if len(events) == 1:
            (trial.folder.parent / ".claim-1").touch()
        trial.report(0, 0)
        events.append("went on")
        return len(events)

    assert sweep({"space": {"x": [1]}}, tmp_path, function).best.mean == 3
    assert events == ["start", "start", "went on"]


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), jw.JaxworldError),
        (KeyboardInterrupt(), KeyboardInterrupt),
        (SystemExit(128 + signal.SIGTERM), SystemExit),
    ],
)
def test_a_full_disk_or_a_signal_fails_no_trial(tmp_path, error, raised):
    config = {"space": {"x": [1, 2]}, "seeds": 2}
    calls = []

    def function(trial):
        calls.append((trial.number, trial.seed))
        if len(calls) == 2:
            raise error
        return 1

    with pytest.raises(raised):
        sweep(config, tmp_path, function)
    assert [row.state for row in sweep(config, tmp_path, function).trials] == ["complete"] * 2
    assert calls == [(0, 0), (0, 1), (0, 1), (1, 0), (1, 1)]
