"""Floor 2: Gram operators, feature maps and decoding."""
