"""`python -m standin COMMAND...` runs a command with the stand-in as its driver."""

import os
import sys

from standin.build import environment

os.execvpe(sys.argv[1], sys.argv[1:], environment())
