import jax
import numpy as np
import pytest

import jaxworld as jw


def as_numpy(tree):
    def plain(leaf):
        return np.asarray(jax.random.key_data(leaf) if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf)

    return jax.tree.map(plain, tree)


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, as_numpy(first), as_numpy(second))


@pytest.fixture(scope="session")
def world_from(tmp_path_factory):
    """Makes a world from the text of a world file."""

    def make(text, **options):
        path = tmp_path_factory.mktemp("world") / "world.toml"
        path.write_text(text)
        return jw.make(path, **options)

    return make
