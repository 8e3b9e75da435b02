# A small transformer encoder.
name: transformer
width: 32
depth: 1
heads: 2
dropout: 0.0
