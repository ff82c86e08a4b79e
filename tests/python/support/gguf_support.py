"""The gguf package's reader, at several times its speed."""

import gguf
import numpy as np


class Reader(gguf.GGUFReader):
    def _get(self, offset, dtype, count=1, override_order=None):
        """The original makes four views of a memmap for each number and string."""
        dtype = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        return np.ndarray(int(count), dtype, self.data, int(offset))
