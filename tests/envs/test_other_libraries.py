"""The guide's examples for rejax and PyTorch take a few steps. No extra installs those, so CI skips this file."""

import re
import runpy
from pathlib import Path

import jax
import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.usefixtures("inside_jaxworld")  # rejax does not run under strict promotion
def test_the_guides_rejax_example_runs(tmp_path):
    pytest.importorskip("rejax")
    pytest.importorskip("vizdoom")
    code = re.findall(r"^```py\n(.*?)^```", (DOCS / "other-libraries.md").read_text("utf-8"), re.M | re.S)[0]
    (tmp_path / "page.py").write_text(re.sub(r"\d00_000", "1024", code), encoding="utf-8")
    returns = runpy.run_path(str(tmp_path / "page.py"))["returns"]
    assert returns.shape == (2, 128) and jax.numpy.isfinite(returns).all()


def test_the_pytorch_example_trains_and_scores(corridor):
    pytest.importorskip("torch")
    gymnasium = pytest.importorskip("gymnasium")
    example = runpy.run_path(str(DOCS / "examples" / "torch_ppo.py"))
    envs = gymnasium.make_vec("jaxworld/World-v0", 32, source=corridor, frame_skip=4)
    agent = example["train"](envs, steps=8192, seed=0)
    assert example["evaluate"](agent, envs, seed=1000).mean() > 0  # random play seldom reaches the goal, and gets -62
