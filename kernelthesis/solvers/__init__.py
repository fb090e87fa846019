"""Floor 3: plain functions on Gram operators, each returning a `Solution`."""
