"""What `import jaxworld` loads, and the names that it offers."""

import pytest

import jaxworld as jw
from tests.conftest import run_as_a_user

FIRST_FRAME = """
import sys
import jax
import jaxworld as jw

world = jw.make("maze", levels=1, resolution=(4, 4))
jax.eval_shape(world.render, jax.eval_shape(world.reset, jax.random.key(0)))
libraries = ("gymnasium", "orbax.checkpoint", "tensorstore", "optax", "matplotlib", "imageio_ffmpeg", "vizdoom", "tyro")
packages = ("learned", "train", "evaluate", "cli", "storage.checkpoints", "storage.recordings", "storage.notebooks")
loaded = [name for name in (*libraries, *(f"jaxworld.{package}" for package in packages)) if name in sys.modules]
assert not loaded, loaded

import gymnasium
assert gymnasium.spec("jaxworld/DoomBasic-v0").kwargs["source"] == "doom/basic"
"""


def test_a_first_frame_loads_no_library_that_it_does_not_need_and_gymnasium_still_gets_the_ids(tmp_path):
    pytest.importorskip("gymnasium")
    run_as_a_user(FIRST_FRAME, tmp_path)


@pytest.mark.parametrize("name", jw.__all__)
def test_each_public_name_resolves_and_is_documented(name):
    assert getattr(jw, name).__doc__
    assert name in dir(jw)


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="rolout"):
        jw.rolout  # noqa: B018


@pytest.mark.parametrize(
    ("call", "builtin"),
    [
        (lambda: jw.make("maze", skill=9), ValueError),
        (lambda: jw.make("mase"), ValueError),
        (lambda: jw.use_backend("cuda"), ValueError),
        (lambda: jw.make("absent.wad"), FileNotFoundError),
        (lambda: jw.make("absent.toml"), FileNotFoundError),
        (lambda: jw.load("absent"), FileNotFoundError),
        (lambda: jw.Recording("absent"), FileNotFoundError),
    ],
)
def test_an_error_is_also_the_builtin_exception_that_callers_expect(call, builtin):
    with pytest.raises(builtin) as caught:
        call()
    assert isinstance(caught.value, jw.JaxworldError)
