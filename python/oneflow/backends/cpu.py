"""Facts about the processor."""

import functools


@functools.cache
def get_cpu_capability() -> str:
    """The widest vector instructions that it has: "AVX512", "AVX2" or "DEFAULT"."""
    with open("/proc/cpuinfo") as description:
        flags = set(description.read().split())
    return "AVX512" if "avx512bw" in flags else "AVX2" if "avx2" in flags else "DEFAULT"
