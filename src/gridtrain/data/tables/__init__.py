"""Tables as people save them, to columns, to model inputs."""
