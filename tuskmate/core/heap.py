"""Releases free heap memory to the operating system."""

import ctypes
import platform


def trim_heap() -> None:
    """Call `malloc_trim`, because glibc retains memory freed after model loading or a long summary."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
