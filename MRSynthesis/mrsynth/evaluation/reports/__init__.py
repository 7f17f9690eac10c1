"""The scores as pages and tables."""
