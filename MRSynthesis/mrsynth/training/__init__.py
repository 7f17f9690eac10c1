"""Datasets, the slice cache, objectives, recipes and the one training loop."""
