"""Which process runs a trial, and how the others learn that it has died.

A claim is a lease. The claims on a trial are numbered files in its folder, and the one with the highest number is in
force. To take a trial over, a process creates the next file, which only one process can do. So there is no lock that a
dead process could leave behind. The holder touches its file as a heartbeat, and empties it to release the trial.
"""

import contextlib
import os
import socket
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from jaxworld.storage.atomic import wrap_os_errors
from jaxworld.train.sweeps import records

LEASE_SECONDS = 30.0  # a process on another host counts as dead after this long without a heartbeat
_HEARTBEATS_PER_LEASE = 10
_START_TIME_TOLERANCE = 2.0  # seconds; a process's reported start time moves when the clock is adjusted


@dataclass(frozen=True)
class Claim:
    """A claim on one trial, which may or may not have been taken yet.

    Attributes:
        trial_path: The trial's folder.
        index: The number of earlier claims on the trial.
        deaths: The launch id of each earlier holder that died without releasing the trial.
    """

    trial_path: Path
    index: int
    deaths: tuple[str, ...]

    @property
    def is_lost(self) -> bool:
        """Whether this process was silent for so long that another has taken the trial over."""
        return _claim_path(self.trial_path, self.index + 1).exists()


class ClaimHolder:
    """Takes and holds one worker's claims. As a context manager, it sends their heartbeats and then releases them.

    Args:
        clock_path: A file in the sweep's folder, which is touched to read the file system's time.
        launch_id: Identifies the call of `sweep` that started this worker. Its Ray workers all share it.
    """

    def __init__(self, clock_path: Path, launch_id: str) -> None:
        self._clock_path = clock_path
        self._machine = _machine_id()
        self._held_paths: set[Path] = set()
        self._stop_heartbeat = threading.Event()
        self._identity = {
            "machine": self._machine,
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "team": launch_id,
            "worker": uuid.uuid4().hex,
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self._send_heartbeats, name="sweep heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_heartbeat.set()
        self.release_all()

    def next_claim(self, trial_path: Path) -> Claim | None:
        """Returns the claim that would take a trial, or None if a live process holds it."""
        holders: list[dict[str, Any]] = []  # one that has released the trial is an empty record
        while (holder := records.read(_claim_path(trial_path, len(holders)))) is not None:
            holders.append(holder)
        if holders and holders[-1] and self._is_alive(holders[-1], _claim_path(trial_path, len(holders) - 1)):
            return None
        return Claim(trial_path, len(holders), deaths=tuple(holder["team"] for holder in holders if holder))

    def take(self, claim: Claim) -> bool:
        """Tries to take a claim. Returns False if another process got there first."""
        path = _claim_path(claim.trial_path, claim.index)
        if records.write_once(path, self._identity) != self._identity:
            return False
        self._held_paths.add(path)
        return True

    def release_all(self) -> None:
        """Releases every claim by emptying its file. That needs no space, so it works on a full disk."""
        while self._held_paths:
            with contextlib.suppress(OSError):
                os.truncate(self._held_paths.pop(), 0)

    def _is_alive(self, holder: dict[str, Any], path: Path) -> bool:
        """Asks the operating system about a holder on this machine. Failing that, goes by its last heartbeat."""
        if holder["machine"] == self._machine:
            try:
                process = psutil.Process(holder["pid"])
                is_same_process = abs(process.create_time() - holder["started"]) < _START_TIME_TOLERANCE
                if is_same_process:  # and not a later one with the same pid
                    return process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False
            except psutil.AccessDenied:
                pass
        # Both times are the file system's, so the hosts' clocks need not agree.
        with wrap_os_errors(self._clock_path, "written"):
            self._clock_path.touch()
            return _modification_time(self._clock_path) - _modification_time(path) < LEASE_SECONDS

    def _send_heartbeats(self) -> None:
        while not self._stop_heartbeat.wait(LEASE_SECONDS / _HEARTBEATS_PER_LEASE):
            for path in self._held_paths.copy():
                with contextlib.suppress(OSError):
                    os.utime(path)


def _claim_path(trial_path: Path, index: int) -> Path:
    return trial_path / f".claim-{index}"


def _modification_time(path: Path) -> float:
    # NFS answers a plain stat from its cache, but asks the server when a file is opened.
    with path.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime


def _machine_id() -> str:
    """Returns a string that is equal for processes that can see each other's pids.

    The host name is not enough, since containers and cloned hosts can share one.
    """
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)
