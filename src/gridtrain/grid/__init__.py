"""Axes to members."""
