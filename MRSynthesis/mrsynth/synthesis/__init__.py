"""From a source volume to a synthetic one."""
