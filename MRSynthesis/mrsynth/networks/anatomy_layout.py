"""The channels of the anatomy network, by name. Needs only the standard library."""

from mrsynth.core.structures import STRUCTURES

ANATOMY = "anatomy"  # the name of the network, of its objective and of its recipe
CONTRASTS = ("t2", "t1", "flair")  # of the synthetic MR that it takes, and gives detail to

# Each image that it sees, with the neighbours that it also sees of it. "brain" is the CT in a brain window.
SEEN = {"ct": (-2, -1, 1, 2), "brain": (-1, 1), "t2": (-1, 1), "t1": (-2, -1, 1, 2), "flair": (-1, 1)}
INPUTS = (
    *(name + suffix for name, offsets in SEEN.items() for suffix in ("", *(f"{offset:+}" for offset in offsets))),
    *("row", "column", "depth", "has_depth", "step"),
)

# Each output is a coefficient of a Legendre polynomial of the height within the slab, as (what, order).
DETAIL_ORDER, LABEL_ORDER = 3, 2
DETAIL = tuple((contrast, term) for contrast in CONTRASTS for term in range(1, DETAIL_ORDER + 1))
LOGITS = tuple((one.name, term) for term in range(LABEL_ORDER + 1) for one in STRUCTURES)
OUTPUTS = (*DETAIL, *LOGITS, ("left", 0))
