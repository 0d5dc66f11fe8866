import sys

from heckjax.cli import main

sys.exit(main())
