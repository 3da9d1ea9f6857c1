"""The commands behind the manual's figures, in one folder for each page.

Run one from the root of the repository, as in `python -m benchmarks.performance.step`.
"""

import sys
from pathlib import Path

sys.path.append(
    str(Path(__file__).parents[1] / "tests")
)  # for the networks and the references in tests/support
