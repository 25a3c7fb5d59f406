"""Everything that an operator can ask or do, each written once.

A service checks its own input, raises ForebayError to refuse it, and returns a result. It never
prints. The command line and the console only parse input and present results.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

# Called with a label and the amount of work, if known. It yields a function to call with each
# amount done. That function may raise to stop the work between two commits.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]
