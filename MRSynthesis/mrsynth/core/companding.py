"""The `ct-full` scale: all of a CT's range in -1 to 1, with most of the room for soft tissue.

The curve is straight near brain and logarithmic far from it. So one channel tells grey from white matter, and also
air from fat, blood from bone, and bone from metal.
"""

import math

BRAIN_HU = 33.0  # the centre of the curve
KNEE_HU = 50.0  # this far from the centre, the curve starts to flatten
LOWEST_HU, HIGHEST_HU = -1000.0, 3071.0

_LOW, _HIGH = (math.asinh((hu - BRAIN_HU) / KNEE_HU) for hu in (LOWEST_HU, HIGHEST_HU))
GAIN = 2 / (_HIGH - _LOW)
BRAIN_LEVEL = -1 - GAIN * _LOW
"""A voxel's level is `BRAIN_LEVEL + GAIN * asinh((hu - BRAIN_HU) / KNEE_HU)`."""
