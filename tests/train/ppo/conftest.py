"""Fixtures for the PPO tests."""

import pytest

from jaxworld.train import run_folder


@pytest.fixture(scope="module", autouse=True)
def _no_plots():
    """A run's plot has a panel for each of PPO's many metrics, and takes longer than these runs' updates."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_folder, "write_plot", lambda *_: None)
        yield
