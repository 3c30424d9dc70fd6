import sys

from rbsample.cli.main import main

sys.exit(main())
