"""Population figures and learning from biased samples, with known or estimated biases."""
