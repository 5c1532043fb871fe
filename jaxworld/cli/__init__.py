"""The jaxworld command."""
