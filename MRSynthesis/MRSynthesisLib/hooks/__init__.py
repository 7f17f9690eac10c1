"""Where the module joins Slicer's own menus and routes. All of it works without the panel having been opened."""

import functools

from MRSynthesisLib.hooks import dicom_exporter, header_marks, menus
from MRSynthesisLib.scene import observers


@functools.cache
def install() -> None:
    """Call once the application has started. Slicer registers the file writer by itself."""
    observers.start()
    menus.add_layouts()
    menus.add_to_data_module()
    dicom_exporter.register()
    header_marks.mark_what_is_loaded()
