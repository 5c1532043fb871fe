"""The learned and the rule-based doom/take_cover say which they are, and take each other's states."""

import json

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.cli.namesakes import namesake_note
from jaxworld.core import variants

KEYS = jax.random.split(jax.random.key(0), 2)


@pytest.fixture(scope="module")
def learned():
    return jw.pretrained("doom/take_cover")


@pytest.fixture(scope="module")
def rule_based():
    pytest.importorskip("vizdoom")
    return jw.make("doom/take_cover")


def test_each_says_which_it_is(learned, rule_based):
    assert "'doom/take_cover', learned," in repr(learned)
    assert "'doom/take_cover', rule-based," in repr(rule_based)
    assert rule_based.with_stage("movement", learned.stages["movement"]).label == "doom/take_cover (partly learned)"


def test_info_says_which_it_describes_and_how_to_ask_for_the_other(rule_based, capsys):
    assert main(["info", "doom/take_cover"]) == 0
    assert "This is the rule-based doom/take_cover. Add --learned" in capsys.readouterr().out
    assert main(["info", "doom/take_cover", "--learned", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["dynamics"] == "learned"
    assert main(["info", "doom/take_cover", "--learned", "--skill", "2"]) == 2
    assert namesake_note("doom/basic_video", "learned") is None  # no rule-based world has that name


def test_a_batch_passes_into_the_model_and_back(learned, rule_based):
    chex.assert_trees_all_equal((learned.terrain, learned.kinds), (rule_based.terrain, rule_based.kinds))
    real = jax.vmap(rule_based.reset)(KEYS)
    imagined = learned.adopt(real)
    assert imagined.fingerprint == learned.fingerprint and imagined.memory.keys() == learned.stages.keys()
    chex.assert_trees_all_equal(imagined.entities, real.entities)
    chex.assert_trees_all_equal(rule_based.adopt(imagined).replace(key=None), real.replace(key=None))
    with pytest.raises(jw.JaxworldError, match=r"this is the learned doom/take_cover.*world\.adopt\(state\)"):
        jw.rollout(learned, real, jw.Action(), KEYS[0], steps=1)
    with pytest.raises(jw.JaxworldError, match=r"from another world.*doom/take_cover \(learned\)"):
        learned.adopt(real.replace(fingerprint="0123456789abcdef"))


def test_a_saved_variant_knows_its_base_in_a_new_process(world_from, tmp_path, monkeypatch):
    base = world_from('terrain.grid = "@."')
    jw.save(tmp_path / "variant", world_from('terrain.grid = "@."\nstages.movement = false'))
    monkeypatch.setattr(variants, "_BASES", {})
    variant = jw.load(tmp_path / "variant")
    assert variant.fingerprint != base.fingerprint
    state = jax.eval_shape(variant.reset, KEYS[0])
    assert jax.eval_shape(base.adopt, state).fingerprint == base.fingerprint


def test_another_resolution_is_the_world_that_make_gives(learned, rule_based):
    small = rule_based.with_resolution(np.array([6, 8]))
    chex.assert_trees_all_equal(small, jw.make("doom/take_cover", resolution=(6, 8)))
    assert learned.with_resolution([6, 8]).fingerprint == learned.fingerprint
    assert jax.eval_shape(small.render, jax.eval_shape(rule_based.reset, KEYS[0])).rgb.shape == (6, 8, 3)
    with pytest.raises(jw.JaxworldError, match="the width must be a whole number"):
        learned.with_resolution((6, 0))
