"""Drawn data for self-tests and measurements."""
