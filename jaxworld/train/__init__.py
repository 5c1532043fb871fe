"""One resumable training loop, its learners, and sweeps."""
