"""Three modules under the names by which released migrations, which never change, import them."""

import sys

from registry.content.bundles import metadata
from registry.core import graph_steps, step

for _module in (graph_steps, metadata, step):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
