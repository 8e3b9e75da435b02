"""Train a whole hyperparameter grid at once."""
