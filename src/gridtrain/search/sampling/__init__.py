"""`sampler=`: rounds of configs that Optuna proposes, each trained by another search."""
