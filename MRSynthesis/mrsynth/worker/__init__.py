"""The child process that computes for Slicer, and the messages that pass between the two."""
