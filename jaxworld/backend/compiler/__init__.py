"""Compiles one world's jaxpr to machine code with LLVM.

1. `importer`, `expansions` and `builder` turn the jaxpr into the smaller IR of `graph`, which also optimises it.
2. `codegen` writes the IR as LLVM text, through `arrays`, `memory`, `arithmetic` and `assembly`.
3. `workers` run `native` in other processes to compile that text, and `library` keeps the object files.
4. `runtime` links them and registers them with XLA. `interface` gives the calling convention.
"""
