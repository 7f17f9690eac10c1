"""The steps of each job: take volumes from the scene, ask the worker, put the results into the scene."""
