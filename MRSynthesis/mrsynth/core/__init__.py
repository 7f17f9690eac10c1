"""What every package shares: errors, notices, progress, devices, contrasts and intensity scales."""
