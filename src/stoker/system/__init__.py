"""All that differs by platform or launcher: CPUs, memory, descriptors, threads, forks and exit."""
