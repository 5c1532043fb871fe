"""Plays a world, here or in the real engine, and keeps the episodes as a recording."""

from jaxworld.record.recording import record

__all__ = ["record"]
