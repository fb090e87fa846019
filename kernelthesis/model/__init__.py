"""Floor 4: fitting a kernel expansion, and predicting from it."""
