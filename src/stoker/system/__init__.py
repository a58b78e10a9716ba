"""All that differs by platform or launcher: CPUs, memory, files, clocks, threads and processes."""
