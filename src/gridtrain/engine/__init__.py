"""Many members at once: programs, layouts and devices."""
