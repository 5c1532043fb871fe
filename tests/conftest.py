import gc
import os
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs

import jaxworld as jw
from jaxworld.backend.compiler import workers
from jaxworld.backend.progress import PROGRESS
from jaxworld.backend.promotion import standard_promotion

STARTUP = Path(__file__).with_name("startup")  # its sitecustomize.py runs first in every Python that a test starts
MIN_CACHED_COMPILE_SECONDS = 0.3

# XLA would spend far longer optimising the tests' machine code than running it. Its passes over the graph stay on.
QUICK_COMPILES = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
QUICK_COMPILES += " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""


def pytest_configure(config):
    """The workers, the processes that they start and later runs share what has been compiled. JAX is strict."""
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILES)
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "compiled"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_CACHED_COMPILE_SECONDS)
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_numpy_rank_promotion", "raise")

    runpy.run_path(str(STARTUP / "sitecustomize.py"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(MIN_CACHED_COMPILE_SECONDS))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process spends a second on compiling jaxworld
    workers._IDLE_SECONDS = 60.0  # or most tests start their own compilers


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """Whether a compile is long enough to show it depends on the machine, and tests read what commands print."""
    monkeypatch.setattr(PROGRESS, "note", lambda activity: None)


@pytest.fixture
def quick_collections():
    """For tests that call `gc.collect`. It skips all that earlier tests left, which would take it several seconds."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def inside_jaxworld():
    """For the tests of functions that only jaxworld calls, which it does under JAX's standard promotion."""
    with standard_promotion():
        yield


def run_as_a_user(script, folder):
    """In a process of its own."""
    (folder / "script.py").write_text(script, encoding="utf-8")
    subprocess.run([sys.executable, "script.py"], check=True, cwd=folder)


def as_numpy(tree):
    def plain(leaf):
        return np.asarray(jax.random.key_data(leaf) if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf)

    return jax.tree.map(plain, tree)


def primitives_in(jaxpr):
    """Their names, in a jaxpr and in all inside it. What a kernel holds is not among them."""
    return {one.primitive.name for one in jaxpr.eqns}.union(*map(primitives_in, subjaxprs(jaxpr)))


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, as_numpy(first), as_numpy(second))


@pytest.fixture(scope="session")
def world_from(tmp_path_factory):
    """Makes a world from the text of a world file."""

    def make(text, **options):
        path = tmp_path_factory.mktemp("world") / "world.toml"
        path.write_text(text)
        return jw.make(path, **options)

    return make
