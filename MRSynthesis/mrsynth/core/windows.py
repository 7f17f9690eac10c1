"""The ranges that the intensity scales span. Needs no library, so that any process can import it."""

CT_WINDOW_HU = 80.0  # the brain window, from 0
MR_WINDOW = 4.0  # from 0, in medians of the head's interior: room for fat and fluid
