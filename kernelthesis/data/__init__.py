"""Floor 1: the one reader of tables."""
