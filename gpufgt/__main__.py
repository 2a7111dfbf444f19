"""`python -m gpufgt` runs the `gpufgt` command."""

import sys

from gpufgt.cli import main

if __name__ == "__main__":
    sys.exit(main())
