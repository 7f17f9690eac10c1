"""Rigid and affine registration by mutual information."""
