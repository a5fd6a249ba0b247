"""`python -m dml` is the `dml` command."""

from dml.cli import main

if __name__ == "__main__":
    main(prog_name="dml")
