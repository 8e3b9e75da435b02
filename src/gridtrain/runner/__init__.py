"""The sweep loop, its jobs and where they run."""
