"""Importing a user's function from a file."""

import pickle
import sys

import pytest

import jaxworld as jw
from jaxworld.train.function_loader import load_function


@pytest.fixture(autouse=True)
def _restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.parametrize("stem", ["objective_with_a_free_name", "json", "not-a-module-name"])
def test_a_file_runs_once_and_its_function_can_be_pickled(tmp_path, stem):
    (tmp_path / f"{stem}.py").write_text("def score(trial):\n    return 7\n")
    function = load_function(f"{stem}.py:score", tmp_path)
    assert function(None) == 7
    assert load_function(f"{stem}.py:score", tmp_path) is function
    assert pickle.loads(pickle.dumps(function)) is function


def test_a_file_that_failed_to_import_is_run_again(tmp_path):
    (tmp_path / "second-try.py").write_text("1 / 0")
    with pytest.raises(jw.JaxworldError, match="at line 1: ZeroDivisionError"):
        load_function("second-try.py:score", tmp_path)
    (tmp_path / "second-try.py").write_text("score = abs")
    assert load_function("second-try.py:score", tmp_path) is abs
