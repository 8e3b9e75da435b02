"""Trained members as a folder that predicts without gridtrain."""
