hidden: [32]
classes: ${data.classes}
dropout: 0.0
