"""From a grid and a task to members, and to the groups of them that share a program."""
