"""Results, ranking, verdict and report. Reads the store and never trains."""
