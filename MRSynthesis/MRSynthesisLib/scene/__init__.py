"""Reading and changing the MRML scene. No widgets, and no computing."""
