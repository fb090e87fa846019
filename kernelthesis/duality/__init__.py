"""Part II: regression to vectors, curves and structured objects, solved by duality."""
