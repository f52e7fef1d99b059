import sys

from refluid.cli import main

sys.exit(main())
