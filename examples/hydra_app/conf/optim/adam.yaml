lr: 1e-2
weight_decay: 0.0
optimizer:
  _target_: optax.adamw
  learning_rate:
    _target_: optax.cosine_decay_schedule
    init_value: ${optim.lr}
    decay_steps: ${steps}
  weight_decay: ${optim.weight_decay}
