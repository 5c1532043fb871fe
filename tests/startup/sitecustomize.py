"""Makes the tests, and the processes that they start, spend less time on collecting garbage."""

import atexit
import gc

# Importing and tracing make millions of objects, and collecting them took a sixth of the time.
gc.set_threshold(1_000_000, 10, 100)
atexit.register(gc.freeze)  # Python would go through them all several times more as it exits
