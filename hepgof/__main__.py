"""`python -m hepgof`."""

from hepgof.cli import main

if __name__ == "__main__":
    main()
