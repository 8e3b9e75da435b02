"""Scores in, decisions out. Start at base.py."""
