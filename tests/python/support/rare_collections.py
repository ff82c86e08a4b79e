"""Makes Python's collector of cycles run rarely. PyTorch and transformers keep millions of objects
alive, and by default walking them again and again takes a fifth of a test's time.

Importing this module is enough. pytest loads it as a plugin, before anything else."""

import gc

gc.set_threshold(200_000)
