"""Floor 0: linear algebra, validation, row containers and batches."""
