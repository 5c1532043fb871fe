"""Rollouts, checkpoints and training on 8 simulated devices and in two processes, against one device's."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxworld as jw
from jaxworld.backend.devices import join_processes
from jaxworld.backend.resources import usable_cores
from tests.backend.sharded_jobs import WORLD, assert_trained_alike

ROOT = Path(__file__).parents[2]
HUNG = 900  # seconds


def start(devices, *arguments):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", "tests.backend.sharded_jobs", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | settings)


def finish(*processes):
    try:
        assert [process.wait(HUNG) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def test_more_devices_and_processes_agree_with_one_device(tmp_path):
    """The run "moved" takes one update on one device, one on eight, and its last in two processes of two."""
    (tmp_path / "world.toml").write_text(WORLD)
    finish(start(1, "one", tmp_path))
    finish(start(8, "eight", tmp_path))
    address = free_address()
    finish(*[start(2, "pair", tmp_path, address, process) for process in range(2)])
    for name in ("shared", "moved"):
        assert_trained_alike(tmp_path / name, tmp_path / "whole")


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, usable_cores()),
        ({"JAX_NUM_CPU_DEVICES": "5"}, 5),
        ({"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}, 3),
    ],
)
def test_every_core_is_used_unless_the_user_chose(settings, count):
    clean = {name: value for name, value in os.environ.items() if name not in ("JAX_NUM_CPU_DEVICES", "XLA_FLAGS")}
    code = "from jaxworld.backend.devices import *; use_every_core(); print(len(jax.devices('cpu'))); use_every_core()"
    assert int(subprocess.check_output([sys.executable, "-c", code], env=clean | settings)) == count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1", 2, 0), "must be HOST:PORT"),
        (("127.0.0.1:70000", 2, 0), "must be HOST:PORT"),
        ((":7000", 2, 0), "must be HOST:PORT"),
        (("0.0.0.0:7000", 2, 0), "every interface"),
        (("[::]:7000", 2, 0), "every interface"),
        (("127.0.0.1:7000", 2, 2), "process id must be a whole number from 0 to 1"),
    ],
)
def test_a_bad_coordinator_is_refused_before_any_socket_opens(monkeypatch, arguments, message):
    monkeypatch.delattr(socket, "socket")
    with pytest.raises(jw.JaxworldError, match=message):
        join_processes(*arguments)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(jw.JaxworldError, match="already in use"):
        join_processes(f"127.0.0.1:{server.getsockname()[1]}", 2, 0)
