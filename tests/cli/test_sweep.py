"""`jaxworld sweep`."""

import json
import os
import socket
import subprocess
import sys

import pytest

from jaxworld.cli import main
from tests.conftest import run_as_a_user

OBJECTIVE = """
def score(trial):
    print("chatter")
    return trial.seed + 1 / trial.settings["x"]
"""

RAY_OBJECTIVE = """
import json, os, signal
import psutil

def score(trial):
    if trial.settings["x"] == 1 and not (trial.folder / "died").exists():
        (trial.folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    driver = next(process for process in psutil.Process().parents() if process.cmdline()[1:3] == ["-m", "jaxworld"])
    addresses = []
    for process in [driver, *driver.children(recursive=True)]:
        try:
            for connection in process.net_connections():
                addresses += [address.ip for address in (connection.laddr, connection.raddr) if address]
        except psutil.Error:
            pass
    (trial.folder / "addresses").write_text(json.dumps(addresses))
    return trial.settings["x"]
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Also keeps the command from turning on a compilation cache for the other tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "blocked").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "blocked"))


def write_sweep(folder, code, values, function="own.py:score"):
    (folder / "configs").mkdir()
    (folder / "configs" / f"{function.partition(':')[0].removesuffix('.py')}.py").write_text(code)
    (folder / "configs" / "sweep.toml").write_text(f'function = "{function}"\nseeds = 2\nspace.x = {values}')
    return ["sweep", "configs/sweep.toml", "--out", "out"]


def test_the_table_the_failures_and_the_best_are_printed(tmp_path, capsys):
    command = write_sweep(tmp_path, OBJECTIVE, [0, 4, 2])
    assert main([*command, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["best"]["settings"], summary["best"]["values"]) == ({"x": 2}, [0.5, 1.5])

    assert main(command) == 0
    printed = capsys.readouterr()
    lines = [" ".join(line.split()) for line in printed.out.splitlines()]
    assert lines[:2] == ["trial state x value spread", "2 complete 2 1 0.7071"]
    assert "failed trial 0: ZeroDivisionError: division by zero" in lines
    assert "best trial 2: value 1, spread 0.7071 over 2 seeds" in lines
    assert "chatter" not in printed.err


def test_no_complete_trial_is_status_1_and_bad_input_is_2(tmp_path, capsys):
    command = write_sweep(tmp_path, OBJECTIVE, [0], "swept_module:score")
    assert (main(command), main([*command, "--ray", "0"])) == (1, 2)
    assert "error: the number of Ray workers must be" in capsys.readouterr().err


def test_ray_stays_on_loopback_and_replaces_a_killed_worker(tmp_path):
    command = write_sweep(tmp_path, RAY_OBJECTIVE, [1, 2])
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # any web request of Ray's would come here
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        environment |= {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost,::1"}
        environment |= {"RAY_ADDRESS": "", "HOME": str(tmp_path)}
        arguments = [sys.executable, "-m", "jaxworld", *command, "--ray", "1", "--json"]
        done = subprocess.run(arguments, env=environment, stdout=subprocess.PIPE, check=True, timeout=600)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert [row["mean"] for row in json.loads(done.stdout)["trials"]] == [2, 1]
    addresses = {address for path in tmp_path.rglob("addresses") for address in json.loads(path.read_text())}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_a_ray_driver_opens_no_device(tmp_path, monkeypatch):
    """Its JAX is set to a platform that does not exist, so any use of one fails. Workers start with the usual ones."""
    monkeypatch.setenv("RAY_ADDRESS", "")
    (tmp_path / "world.toml").write_text('terrain.grid = "@."\nepisode.combat = false\nstages.movement = false')
    (tmp_path / "run.toml").write_text(
        'steps = 8\nworld.source = "world.toml"\nagent = { observe = "state", hidden = [4], repeat = 1 }\n'
        "ppo = { worlds = 1, horizon = 4, minibatches = 1, epochs = 1 }"
    )
    script = """
import jax
jax.config.update("jax_platforms", "absent")
from jaxworld.train import sweep
assert sweep({"train": "run.toml", "metric": "loss", "space": {"ppo.entropy": [0.1]}}, "out", ray=1).best
"""
    run_as_a_user(script, tmp_path)
