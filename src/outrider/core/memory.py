"""Keeping freed memory for the next batch, instead of handing it back to the system."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's <malloc.h>.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# glibc's own limit on mapped blocks, and the trimming threshold that it grows to by itself.
USUAL = {M_MMAP_MAX: 65536, M_TRIM_THRESHOLD: 2**26}
REUSING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**30}


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc maps each large tensor afresh, and the first touch of every page is then a fault. On a
    batch of images, those faults can take longer than the network does.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in REUSING.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in USUAL.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)
