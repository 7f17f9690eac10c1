"""Metrics, statistics, reports and the reader study."""
