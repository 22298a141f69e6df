"""Run as `python3 tools/lab/ssc_lab`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from ssc_lab.cli import main

sys.exit(main())
