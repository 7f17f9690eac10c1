"""Pages, plots, pictures and tables."""
