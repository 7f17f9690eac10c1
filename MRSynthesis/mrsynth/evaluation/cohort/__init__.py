"""Several methods over a cohort, and their statistics."""
