"""Searches over the settings of the trainer or of a user's function."""
