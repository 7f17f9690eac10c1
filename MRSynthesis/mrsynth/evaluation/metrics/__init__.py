"""The metrics, and the intensity scales that they are measured on."""
