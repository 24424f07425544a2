"""`python -m src.train`: the checkout's spelling of `oneclass train`."""

import sys

from oneclass.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
