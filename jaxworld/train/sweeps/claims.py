"""Which process runs a trial, and how the others learn that it has died.

A trial's claims are numbered files, and the highest holds. Taking over is creating the next, which only one process
can do, so there is no lock to be left behind. A holder touches its file while it lives and empties it when it leaves.
"""

import contextlib
import itertools
import os
import socket
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from jaxworld.storage.atomic import os_errors
from jaxworld.train.sweeps import records

LEASE_SECONDS = 30.0  # of silence, after which a process on another host counts as dead
_BEATS_A_LEASE = 10
_START_TOLERANCE = 2.0  # seconds by which a process's start time moves as the clock is adjusted


@dataclass(frozen=True)
class Claim:
    folder: Path
    index: int
    deaths: tuple[str, ...]  # the team of each earlier holder that died

    @property
    def lost(self) -> bool:
        """Whether this process was silent for so long that another took over."""
        return _path(self.folder, self.index + 1).exists()


class Claims:
    """One worker's claims. Workers that one command started are a team."""

    def __init__(self, clock: Path, team: str) -> None:
        self._clock, self._held = clock, set[Path]()
        self._machine, self._leaving = _machine(), threading.Event()
        self._me = {"machine": self._machine, "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._me |= {"team": team, "worker": uuid.uuid4().hex}

    def __enter__(self) -> Self:
        threading.Thread(target=self._beat, name="sweep heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self.release()

    def offer(self, folder: Path) -> Claim | None:
        """The claim to take next on a trial, or None while its holder lives."""
        found = (records.read(_path(folder, index)) for index in itertools.count())
        holders = [holder or {} for holder in itertools.takewhile(lambda holder: holder is not None, found)]
        if holders and holders[-1] and self._lives(holders[-1], _path(folder, len(holders) - 1)):
            return None
        return Claim(folder, len(holders), tuple(holder["team"] for holder in holders if holder))

    def take(self, claim: Claim) -> bool:
        path = _path(claim.folder, claim.index)
        if won := records.publish(path, self._me) == self._me:
            self._held.add(path)
        return won

    def release(self) -> None:
        """Emptying a file needs no space, so this works on a full disk."""
        while self._held:
            with contextlib.suppress(OSError):
                os.truncate(self._held.pop(), 0)

    def _lives(self, holder: dict[str, Any], path: Path) -> bool:
        if holder["machine"] == self._machine:
            try:
                process = psutil.Process(holder["pid"])
                if abs(process.create_time() - holder["started"]) < _START_TOLERANCE:
                    return process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False
            except psutil.AccessDenied:
                pass
        # Both times are the file system's, so the hosts' clocks need not agree.
        with os_errors(self._clock, "written"):
            self._clock.touch()
            return _modified(self._clock) - _modified(path) < LEASE_SECONDS

    def _beat(self) -> None:
        while not self._leaving.wait(LEASE_SECONDS / _BEATS_A_LEASE):
            for path in self._held.copy():
                with contextlib.suppress(OSError):
                    os.utime(path)


def _path(folder: Path, index: int) -> Path:
    return folder / f".claim-{index}"


def _modified(path: Path) -> float:
    """NFS answers a plain stat from its cache, but asks the server when a file is opened."""
    with path.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime


def _machine() -> str:
    """Equal for processes that can see each other's ids. Containers and cloned hosts can share a name."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)
