"""Training code that the user wrote, as a program: a `gt.Program`, or a whole run as a function."""
