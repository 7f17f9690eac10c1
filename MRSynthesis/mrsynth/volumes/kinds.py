"""The former spelling of kinds of output, until its last user has moved."""

DIFFERENCE_MAP = "difference map"
