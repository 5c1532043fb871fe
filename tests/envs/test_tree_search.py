"""The manual's example of tree search over `jw.Env`."""

import runpy
from pathlib import Path

import jax
import pytest

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion


@standard_promotion()  # which mctx needs
def test_mctx_finds_the_way_with_the_world_as_its_model(corridor):
    pytest.importorskip("mctx")
    example = runpy.run_path(Path(__file__).parents[2] / "docs" / "examples" / "tree_search.py")
    actions = ["move_backward", "turn_left", "move_forward"]
    env = jw.Env(corridor, repeat=12, observe=example["nothing"], actions=actions)
    # Only running straight ahead scores this much.
    assert example["play"](env, jax.random.key(0), simulations=100) > 60
