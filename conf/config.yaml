# gridtrain adds the rest of its keys to this config, at their defaults.
# `gridtrain --cfg job` prints them all, and docs/reference.md describes each.
defaults:
  - _self_
  - model: mlp
  - data: digits
  - optimizer: adamw  # any Optax optimizer, by name
  - sweep: null
  - override hydra/help: gridtrain

loss: null  # by the data; or cross_entropy, mse, or an import path
metrics: {}  # more columns, as in metrics.auc=auc or metrics.cost=my_module.cost
weights: null  # to start from: a file, or an import path
freeze: []  # patterns of parameter names
