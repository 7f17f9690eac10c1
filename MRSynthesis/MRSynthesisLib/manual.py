"""Where the manual is."""

import html

from slicer.i18n import tr as _

from MRSynthesisLib import MODULE_FOLDER

HOMEPAGE = "https://example.org/MRSynthesis"  # EXTENSION_HOMEPAGE of CMakeLists.txt


def manual_link(style: str = "") -> str:
    """As HTML. A clone of the repository has the manual beside the module; an installed extension does not."""
    page = MODULE_FOLDER.parent / "docs" / "slicer.md"
    address = html.escape(page.as_uri() if page.is_file() else HOMEPAGE)
    return f'<a href="{address}" style="{style}">{_("Manual")}</a>'
