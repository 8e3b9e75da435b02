"""Scores in, decisions out."""
