"""Datasets from the scene and the DICOM database, and training runs that Slicer watches."""
