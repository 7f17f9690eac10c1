"""The model file, the catalogue and the bundled weights."""
