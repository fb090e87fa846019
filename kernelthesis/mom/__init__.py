"""Median-of-means: estimation and learning under heavy tails and corrupted rows."""
