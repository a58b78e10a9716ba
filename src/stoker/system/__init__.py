"""All that differs by platform or launcher: CPUs, memory, descriptors, threads, forks and exit."""

from stoker.system.resources import available_memory, cpu_share, local_ranks

__all__ = ["available_memory", "cpu_share", "local_ranks"]
