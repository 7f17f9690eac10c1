"""Training methods. Each is an objective that the one loop drives."""
