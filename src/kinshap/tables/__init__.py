"""Users' tables to one float matrix and back, and columns to players."""

from kinshap.tables.columns import Column
from kinshap.tables.players import Players
from kinshap.tables.schema import Schema, Table, read_table

__all__ = ["Column", "Players", "Schema", "Table", "read_table"]
