"""Built-in models, data sets, optimizers and losses, by name."""
