"""Kernel autoencoders, and the same layers trained on supervised outputs."""
