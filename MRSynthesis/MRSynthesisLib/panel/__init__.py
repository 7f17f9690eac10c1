"""The panel of the module, one section a file."""
