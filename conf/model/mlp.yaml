# Dense layers on the flattened input.
name: mlp
hidden: [32]
activation: relu  # square is x²
bias: true
init_std: null  # a number draws the weights from a normal distribution
dropout: 0.0
norm: null  # or batch, layer
