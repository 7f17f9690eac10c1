"""Measures of a scan's quality: artefacts, noise, posture and weighting."""
