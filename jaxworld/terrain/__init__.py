"""Geometry behind one set of queries: move a body, trace a ray, sample a neighbourhood."""
