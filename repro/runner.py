"""The main file of every target: the engine, from the sources beside it."""

import os
import sys

if __name__ == "__main__":
    # The files beside this one are links into the source tree.
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    from torch_repro._build_entry.start import main

    sys.exit(main())
