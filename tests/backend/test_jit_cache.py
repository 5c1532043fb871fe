import gc
import weakref

from jaxworld.backend.jit_cache import KEPT_WORLDS, jit_for


def test_only_the_latest_worlds_programs_are_kept(quick_collections):
    def double(x):
        return 2 * x

    first = weakref.ref(jit_for("first", double).trace(1).jaxpr)
    assert jit_for("first", double)(4) == 8
    gc.collect()
    assert first() is not None
    for number in range(KEPT_WORLDS):
        jit_for(str(number), double)
    gc.collect()
    assert first() is None
