"""`python -m kinshap`."""

from kinshap.cli import app

app(prog_name="kinshap")
