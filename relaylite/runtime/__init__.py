"""Running programs: segments, their schedules and memory, back ends and the kernel cache."""
