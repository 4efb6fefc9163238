"""The command line."""

import argparse
import sys


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m kernelflow")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "doctor",
        help="check the installation, and the kernels on each GPU",
        description="Says what is installed and what is missing, and checks each kernel family on each GPU. "
        "Exits with 1 if a check fails, or if a GPU is present but unusable.",
    )
    parser.parse_args()

    from .runtime import doctor

    try:
        return doctor.main()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
