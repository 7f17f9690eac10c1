"""One case: checked, aligned, masked and scored."""
