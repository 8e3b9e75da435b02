"""The command line: a thin Hydra client of the Python API."""
