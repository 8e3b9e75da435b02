"""Files to arrays, and (seed, step) to a batch."""
