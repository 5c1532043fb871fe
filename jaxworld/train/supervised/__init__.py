"""Models that are fitted to recordings, all by one learner."""
