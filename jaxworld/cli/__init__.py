"""The `jaxworld` command."""

from jaxworld.cli.program import main

__all__ = ["main"]
