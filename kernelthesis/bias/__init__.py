"""Learning from several samples, each drawn with a known bias."""
