"""Array idioms that stages, terrains and renderers share. They know nothing about worlds.

- `angles`: trigonometry by polynomials, which vectorises.
- `bits`: flags packed into words, with counting and selection.
- `indexing`: gathers without bounds checks, a fast argmin and a deterministic scatter-add.
- `masks`: branches that skip work under `vmap`, and selects over pytrees.
- `numerics`: cheap or safe forms of division, clipping and rounding.
- `random`: random numbers from an integer hash.
- `searching`: loops over only the rows whose flag is set.
- `surrogates`: surrogate gradients, which never change a value.
- `trees`: naming, comparing and building pytrees.
"""
