"""How a registration is refused."""

from mrsynth.core.errors import MRSynthError


class RegistrationFailed(MRSynthError):
    """No alignment was found that can be trusted."""


class TooThin(RegistrationFailed):
    """A scan has too few slices to be registered at all."""
