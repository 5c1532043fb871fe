"""Runs a sweep's workers on Ray.

Ray only starts the workers, and restarts those that die. They share out the trials through the sweep's folder, just as
separate commands do.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import jax

from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError, JaxworldValueError
from jaxworld.train.sweeps.folder import MANIFEST_FILE, SweepFolder
from jaxworld.train.sweeps.plan import SweepPlan
from jaxworld.train.sweeps.worker import DEATHS_TO_FAIL, Worker

T = TypeVar("T")

_OBJECT_STORE_BYTES = 2**27  # little more than the plan passes through Ray's object store
_POLL_SECONDS = 1.0


class RayCluster(contextlib.ExitStack):
    """A connection to Ray, which is made on first use and closed on exit.

    Everything that starts JAX runs in a worker, so that the driver takes no GPU.
    """

    def __init__(self, num_workers: int) -> None:
        super().__init__()
        self._num_workers = num_workers

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Runs `function(*args)` in a worker, and returns its result or raises its `JaxworldError`."""
        import ray

        try:
            result, worker_error = ray.get(self._make_task(_catch_errors).remote(function, args))
        except ray.exceptions.RayError as error:
            raise JaxworldError(f"a Ray worker stopped: {error}") from error
        if worker_error is not None:
            raise worker_error
        return result

    def run_workers(
        self, plan: SweepPlan, folder: SweepFolder, launch_id: str, report_progress: Callable[[float], None]
    ) -> None:
        """Starts the workers, and returns when every trial has ended."""
        import ray

        # Ray restarts a worker that dies, and the new one finds the unfinished trials in the folder.
        task = self._make_task(_catch_errors, max_retries=DEATHS_TO_FAIL * (plan.num_trials + 1))
        args = plan, folder.path, launch_id, jax.config.values["jax_compilation_cache_dir"]
        try:
            workers = [task.remote(_run_worker, args) for _ in range(self._num_workers)]
        except TypeError as error:
            raise JaxworldValueError(
                'Ray cannot send this function to its workers. Name it in the config, as function = "file.py:name".'
            ) from error
        try:
            # A worker returns only when every trial has ended, so it is enough to wait for the first.
            while not (finished := ray.wait(workers, timeout=_POLL_SECONDS)[0]):
                folder.refresh()
                report_progress(0)
            _, worker_error = ray.get(finished[0])
            if worker_error is not None:
                raise worker_error
        except BaseException as error:
            for worker in workers:
                ray.cancel(worker)  # without `force`, which crashes Ray if the task is just ending
            if isinstance(error, ray.exceptions.RayError):
                raise JaxworldError(f"a Ray worker stopped: {error}") from error
            raise

    def _make_task(self, function: Callable[..., Any], **options: Any) -> Any:
        """Returns a remote function that takes one CPU, and one GPU if the cluster has any."""
        import ray

        self.enter_context(_connect(self._num_workers))
        num_gpus = 1 if ray.cluster_resources().get("GPU") else 0
        return ray.remote(function).options(num_cpus=1, num_gpus=num_gpus, **options)


def _catch_errors(function: Callable[..., T], args: tuple[Any, ...]) -> tuple[T | None, JaxworldError | None]:
    """Runs in a worker. Returns our errors instead of raising them, so that Ray adds no traceback to their messages."""
    try:
        return function(*args), None
    except JaxworldError as error:
        return None, type(error)(str(error))  # a new one, without a cause that might not pickle


def _run_worker(plan: SweepPlan, path: Path, launch_id: str, compilation_cache: str | None) -> None:
    if not (path / MANIFEST_FILE).exists():
        raise JaxworldFileNotFoundError(
            f"{path}: a Ray worker cannot see this folder. Put it on a file system that all nodes share."
        )
    jax.config.update("jax_compilation_cache_dir", compilation_cache)
    Worker(plan, SweepFolder(path), launch_id).run()


@contextlib.contextmanager
def _connect(num_workers: int) -> Iterator[None]:
    """Uses the Ray that the caller has started, or else the one at RAY_ADDRESS, or else starts a private one."""
    import ray

    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with contextlib.ExitStack() as stack:
        options: dict[str, Any] = {}
        if address == "local":
            stack.enter_context(_keep_ray_offline())
            options = {
                "include_dashboard": False,
                "num_cpus": num_workers,
                "object_store_memory": _OBJECT_STORE_BYTES,
                "resources": {"TPU": 0},  # if Ray finds a TPU, it asks the cloud's metadata server about it
            }
        stack.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, **options)
        except (OSError, ValueError, RuntimeError) as error:
            raise JaxworldError(f"Ray could not be started or reached at {address!r}: {error}") from error
        yield


@contextlib.contextmanager
def _keep_ray_offline() -> Iterator[None]:
    """Makes a Ray that is started inside the block listen only on loopback, and send nothing to any other host.

    Ray has no public option for either, so this patches its private modules for the length of the block.
    """
    from ray._private import node, ray_constants

    # In its single-machine mode, Ray binds to loopback, and does not find its address by routing to the internet.
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this server probes three clouds' metadata addresses.
        mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield
