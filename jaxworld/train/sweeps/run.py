"""`sweep`: runs a sweep from its config to its results."""

import importlib.util
import operator
import uuid
from collections.abc import Callable

from jaxworld.errors import JaxworldError, JaxworldValueError, install_advice
from jaxworld.storage.atomic import PathLike, as_path
from jaxworld.train.function_loader import forget_changed_files
from jaxworld.train.sweeps.folder import SweepFolder
from jaxworld.train.sweeps.function_objective import TrialFunction
from jaxworld.train.sweeps.plan import ConfigSource, read_plan
from jaxworld.train.sweeps.results import SweepResult, write_results
from jaxworld.validation import as_count

MAX_WORKERS = 1024


def sweep(
    config: ConfigSource,
    out: PathLike,
    function: TrialFunction | None = None,
    *,
    ray: int | None = None,
    progress: Callable[[float, int], object] | None = None,
) -> SweepResult:
    """Runs a hyperparameter sweep over a training config or over your own function. It needs the `sweep` extra.

    Call it again with the same folder to resume it, or from several processes at once to share out the trials. It
    returns when every trial has ended, in this process or in another. A trial that raises is recorded as failed, and
    the others go on.

    Args:
        config: The path of a TOML file, or a mapping of the same shape.
        out: The sweep's folder: a new or empty one, or one that holds a sweep with the same config.
        function: The function to sweep. `function(trial)` is called once for each seed of each trial, and returns a
            number. `trial` has `settings`, `seed`, `number`, `folder` and `report(step, value)`. Without a function,
            the config's `train` or `function` key says what to sweep.
        ray: The number of Ray workers, which needs the `ray` extra. By default, trials run in this process.
        progress: Called now and then as `progress(done, trials)`. In `done`, a running trial counts as a fraction.

    Returns:
        The trials, ranked from the best down, and the paths of the table and the plot.

    Raises:
        JaxworldValueError: If the config is wrong, or the folder holds another sweep or a damaged one.
        JaxworldError: If an extra is missing, the disk is full, or Ray fails.
    """
    num_ray_workers = 0 if ray is None else as_count(ray, "the number of Ray workers", most=MAX_WORKERS)
    if progress is not None and not callable(progress):
        raise JaxworldValueError(f"progress must be a function, not {type(progress).__name__}")
    if num_ray_workers:
        _require_package("ray", extra="ray")
    _require_package("optuna", extra="sweep")
    # These import optuna, which is optional.
    from jaxworld.train.sweeps.cluster import RayCluster
    from jaxworld.train.sweeps.worker import Worker

    def report_progress(partly_done: float) -> None:
        if progress is not None:
            progress(min(plan.num_trials, len(folder.outcomes) + partly_done), plan.num_trials)

    forget_changed_files()
    folder = SweepFolder(as_path(out))
    launch_id = uuid.uuid4().hex
    with RayCluster(num_ray_workers) as cluster:
        plan = read_plan(config, function, cluster.call if num_ray_workers else operator.call)
        folder.open(plan.describe(), plan.num_trials)
        folder.refresh()
        if num_ray_workers and any(number not in folder.outcomes for number in range(plan.num_trials)):
            cluster.run_workers(plan, folder, launch_id, report_progress)
    # After Ray's workers, this one has nothing to run, and only waits until the folder shows all their results.
    Worker(plan, folder, launch_id, report_progress).run()
    report_progress(0)
    return write_results(plan, folder)


def _require_package(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise JaxworldError(f"this needs {package}, which is not installed. {install_advice(extra)}.")
