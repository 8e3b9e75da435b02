"""How a `Task` builds its program, from a model, an objective and an optimizer."""
