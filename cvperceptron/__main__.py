"""The entry point of `python -m cvperceptron`."""

from cvperceptron.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
