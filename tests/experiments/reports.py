"""Reading the folder that `underwatch eval` writes."""

import csv
import sqlite3
from contextlib import closing


def query(folder, statement, *values):
    with closing(sqlite3.connect(folder / "samples.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
