"""What the cache holds of a whole simulated head, for the anatomy network. Needs only numpy."""

import numpy as np

from mrsynth.networks.anatomy_layout import DETAIL, INPUTS

PLANES = 5  # thin planes in each slice
HEIGHTS = (2 * np.arange(PLANES) + 1) / PLANES - 1  # of their centres, where the slice runs from -1 to 1
LEFT = 32  # added to a structure's index on the patient's left

DETAIL_CHANNELS = tuple(f"{contrast} detail {order}" for contrast, order in DETAIL)
LABEL_CHANNELS = tuple(f"labels {plane + 1}" for plane in range(PLANES))
CHANNELS = INPUTS + DETAIL_CHANNELS + LABEL_CHANNELS
