import sys

from lockin_utils.commands.cli import main

sys.exit(main())
