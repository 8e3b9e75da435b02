lr: 1e-1
optimizer:
  _target_: optax.sgd
  learning_rate: ${optim.lr}
  momentum: 0.9
