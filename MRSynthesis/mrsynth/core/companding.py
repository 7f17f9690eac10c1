from mrsynth.core.scales import BRAIN_HU as BRAIN_HU
