"""Estimators that take a table as it is, with nothing to tune."""
