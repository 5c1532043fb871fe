"""The `jaxworld` command."""

from jaxworld.cli.app import main

__all__ = ["main"]
