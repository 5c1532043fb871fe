"""Limits on cores and memory, as containers and cluster jobs set them."""

import os
from types import SimpleNamespace

import pytest

import jaxworld as jw
from jaxworld.backend import resources
from jaxworld.backend.resources import require_device_memory, require_memory

GB = 10**9
# A job's limit lies on the group above the process's own. 1 GB of what is used is cached files.
VERSION_2 = {
    "membership": "0::/job/step\n",
    "job/step/memory.max": "max\n",
    "job/step/memory.current": "5\n",
    "job/step/cpu.max": "max 100000\n",
    "job/memory.max": f"{4 * GB}\n",
    "job/memory.current": f"{3 * GB}\n",
    "job/memory.stat": f"anon 7\nactive_file {GB // 4}\ninactive_file {3 * GB // 4}\n",
    "job/cpu.max": "250000 100000\n",
}
# A container sees its own group as the root, whatever path its membership gives.
VERSION_1 = {
    "membership": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n",
    "memory/memory.limit_in_bytes": f"{4 * GB}\n",
    "memory/memory.usage_in_bytes": f"{3 * GB}\n",
    "memory/memory.stat": f"inactive_file 1\ntotal_active_file 0\ntotal_inactive_file {GB}\n",
    "cpu/cpu.cfs_quota_us": "300000\n",
    "cpu/cpu.cfs_period_us": "100000\n",
}
UNLIMITED = VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1\n", "memory/memory.limit_in_bytes": f"{2**63 - 4096}\n"}


@pytest.fixture(autouse=True)
def _large_host(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("files", "cores", "free"), [(VERSION_2, 3, 2), (VERSION_1, 3, 2), (UNLIMITED, 64, 100), ({}, 64, 100)]
)
def test_control_groups_limit_cores_and_memory(tmp_path, files, cores, free):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (resources.usable_cores(), resources.free_host_bytes()) == (cores, free * GB)


@pytest.mark.parametrize("memory", [{"MEM_PER_NODE": "40000"}, {"MEM_PER_CPU": "10000", "CPUS_ON_NODE": "4"}])
def test_a_slurm_job_has_what_it_asked_for(monkeypatch, memory):
    for name, value in (memory | {"CPUS_PER_TASK": "4"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert resources.usable_cores() == 4 and 25 * GB < resources.free_host_bytes() < 42 * GB


def test_a_check_asks_the_memory_that_the_arrays_go_to():
    def card(used):
        figures = {"bytes_limit": 16 * GB, "bytes_in_use": used * GB}
        return SimpleNamespace(platform="gpu", device_kind="T4", memory_stats=lambda: figures)

    require_memory(50 * GB, "a video", "")
    require_device_memory(10 * GB, "a batch", "", [card(0)])
    with pytest.raises(jw.JaxworldError, match=r"(?s)10\.0 GB of memory on .*\(T4\), and 4\.0 GB is free"):
        require_device_memory(10 * GB, "a batch", "", [card(0), card(12)])
    with pytest.raises(jw.JaxworldError, match=r"GB of memory, and 100\.0 GB is free"):
        require_device_memory(200 * GB, "a batch", "")
