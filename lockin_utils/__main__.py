import sys

from lockin_app.commands.cli import main

sys.exit(main())
