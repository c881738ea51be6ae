"""`python -m stream_psi`."""

from stream_psi.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
