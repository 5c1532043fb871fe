"""Runs a sweep from its config to its table."""

import importlib.util
import operator
import uuid
from collections.abc import Callable

from jaxworld.errors import JaxworldValueError, install_advice
from jaxworld.storage.atomic import PathLike, as_path
from jaxworld.train.sweeps.folder import Folder
from jaxworld.train.sweeps.function_objective import Function
from jaxworld.train.sweeps.plan import Source, read_plan
from jaxworld.train.sweeps.results import SweepResult, write_results
from jaxworld.validation import as_count

MAX_WORKERS = 1024


def sweep(
    config: Source,
    out: PathLike,
    function: Function | None = None,
    *,
    ray: int | None = None,
    progress: Callable[[float, int], object] | None = None,
) -> SweepResult:
    """Runs the trials that the folder `out` still lacks, and returns when all have ended, here or elsewhere.

    Args:
        config: the path of a TOML file, or a mapping of the same shape.
        function: `function(trial)` returns one seed's value. Without it, the config names what to sweep.
        ray: the number of Ray workers. By default, trials run in this process.
        progress: `progress(done, trials)` is called now and then. A running trial counts in part.
    """
    workers = None if ray is None else as_count(ray, "the number of Ray workers", most=MAX_WORKERS)
    if progress is not None and not callable(progress):
        raise JaxworldValueError(f"progress must be a function, not {type(progress).__name__}")
    if workers:
        _require("ray", "ray")
    _require("optuna", "sweep")
    from jaxworld.train.sweeps.cluster import Cluster  # these import optuna
    from jaxworld.train.sweeps.worker import Worker

    def watch(in_hand: float) -> None:
        if progress is not None:
            progress(min(plan.trials, len(folder.outcomes) + in_hand), plan.trials)

    folder, team = Folder(as_path(out)), uuid.uuid4().hex
    with Cluster(workers or 0) as cluster:
        plan = read_plan(config, function, cluster.call if workers else operator.call)
        folder.begin(plan.record(), plan.trials)
        folder.refresh()
        if workers and any(number not in folder.outcomes for number in range(plan.trials)):
            cluster.work(plan, folder, team, watch)
    Worker(plan, folder, team, watch).work()  # after Ray, this only waits for the folder to show what they did
    watch(0)
    return write_results(plan, folder)


def _require(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise JaxworldValueError(f"this needs {package}, which is not installed. {install_advice(extra)}.")
