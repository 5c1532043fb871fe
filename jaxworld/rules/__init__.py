"""The written stages."""
