"""Network architectures. Imports only torch."""
