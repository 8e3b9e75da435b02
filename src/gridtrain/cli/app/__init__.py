"""`gt.main`: the command line of a Hydra app, on the user's own config tree."""
