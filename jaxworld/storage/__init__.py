"""Checkpoints and other files that jaxworld writes."""
