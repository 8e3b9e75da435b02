"""The user's own config: each member's copy of it, and what a function reads of it."""
