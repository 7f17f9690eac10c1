"""What every reader of a synthetic image is told. Needs only the standard library."""

CAUTION = "Research use only. A synthetic image can miss findings and invent others. Read it beside its source."
