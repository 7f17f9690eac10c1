"""The training loop, with its validation and what it writes."""
