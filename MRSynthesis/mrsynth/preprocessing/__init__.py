"""Head mask, intensity scales, the slice grid and the way back. Serves training and synthesis alike."""
