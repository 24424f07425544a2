"""The `oneclass` command as a process of its own."""

from oneclass import cli
from oneclass.runtime import process


def main() -> None:
    process.run_then_leave(cli.main)


if __name__ == "__main__":
    main()
