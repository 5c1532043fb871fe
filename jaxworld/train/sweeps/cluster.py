"""Runs a sweep's workers on Ray. They share out the trials through the folder, as separate commands do."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import jax

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.train.sweeps.folder import Folder
from jaxworld.train.sweeps.plan import Plan
from jaxworld.train.sweeps.worker import FATAL_DEATHS, Worker

T = TypeVar("T")

_STORE_BYTES = 2**27  # little more than a plan passes through Ray's object store
_POLL_SECONDS = 1.0


class Cluster(contextlib.ExitStack):
    """Connects to Ray on first use. All that starts JAX runs in a worker, so the driver takes no GPU."""

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers = workers

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(*arguments)` in a worker."""
        import ray

        try:
            result, refusal = ray.get(self._task(_call).remote(function, arguments))
        except ray.exceptions.RayError as error:
            raise JaxworldValueError(f"a Ray worker stopped: {error}") from error
        if refusal is not None:
            raise JaxworldValueError(refusal)
        return result

    def work(self, plan: Plan, folder: Folder, team: str, watch: Callable[[float], None]) -> None:
        import ray

        # A worker that dies is started again, and finds its trials in the folder.
        task = self._task(_work, max_retries=FATAL_DEATHS * (plan.trials + 1))
        cache = jax.config.values["jax_compilation_cache_dir"]
        try:
            running = [task.remote(plan, folder.path, team, cache) for _ in range(self._workers)]
        except TypeError as error:
            raise JaxworldValueError(
                'Ray cannot send this function to its workers. Name it in the config, as function = "file.py:name".'
            ) from error
        try:
            # A worker returns only when every trial has ended.
            while not (ended := ray.wait(running, timeout=_POLL_SECONDS)[0]):
                folder.refresh()
                watch(0)
            if (refusal := ray.get(ended[0])) is not None:
                raise JaxworldValueError(refusal)
        except BaseException as error:
            for worker in running:
                ray.cancel(worker)  # without force, which crashes Ray if the task is just ending
            if isinstance(error, ray.exceptions.RayError):
                raise JaxworldValueError(f"a Ray worker stopped: {error}") from error
            raise

    def _task(self, function: Callable[..., Any], **options: Any) -> Any:
        import ray

        self.enter_context(_connected(self._workers))
        cards = 1 if ray.cluster_resources().get("GPU") else 0
        return ray.remote(function).options(num_cpus=1, num_gpus=cards, **options)


def _call(function: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[T | None, str | None]:
    try:
        return function(*arguments), None
    except JaxworldError as error:
        return None, str(error)


def _work(plan: Plan, path: Path, team: str, cache: str | None) -> str | None:
    if not (path / "sweep.json").exists():
        return f"{path}: a Ray worker cannot see this folder. Put it on a file system that all nodes share."
    jax.config.update("jax_compilation_cache_dir", cache)
    try:
        Worker(plan, Folder(path), team).work()
    except JaxworldError as error:
        return str(error)
    return None


@contextlib.contextmanager
def _connected(workers: int) -> Iterator[None]:
    """To the Ray that the caller has started or that RAY_ADDRESS names, or else to a private one."""
    import ray

    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with _private() if address == "local" else contextlib.nullcontext():
        local: dict[str, Any] = {
            "include_dashboard": False,
            "num_cpus": workers,
            "object_store_memory": _STORE_BYTES,
            "resources": {"TPU": 0},  # on finding one, Ray asks the cloud's metadata server about it
        }
        try:
            try:
                ray.init(address, logging_level=logging.ERROR, **(local if address == "local" else {}))
            except (OSError, ValueError, RuntimeError) as error:
                raise JaxworldValueError(f"Ray could not be started or reached at {address!r}: {error}") from error
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _private() -> Iterator[None]:
    """Keeps a Ray that is started here on loopback and silent. It has no public options for either."""
    from ray._private import node, ray_constants

    # Ray's single-machine mode: it binds to loopback, and does not look for its address by a route to the internet.
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this server probes three clouds' metadata addresses.
        mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield
