from mrsynth.core.scales import CT_WINDOW_HU as CT_WINDOW_HU
from mrsynth.core.scales import MR_WINDOW as MR_WINDOW
