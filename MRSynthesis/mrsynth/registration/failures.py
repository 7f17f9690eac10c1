"""How a registration is refused."""

from mrsynth.core.errors import MRSynthError


class RegistrationFailed(MRSynthError):
    """No alignment was found that can be trusted."""


class AnatomyMismatch(RegistrationFailed):
    """The scans were laid over each other, but they do not show one head the same way round. `force` lifts this."""


class TooThin(RegistrationFailed):
    """A scan has too few slices to be registered at all."""
