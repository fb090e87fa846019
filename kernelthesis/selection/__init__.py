"""Floor 5: held-out errors, and the searches that use them."""
