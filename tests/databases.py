"""Three databases, each of which runs a query on a table `people` and gives its rows."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import polars as pl
import psycopg

TYPES = {
    pl.Float64: "DOUBLE PRECISION",
    pl.Float32: "REAL",
    pl.Int32: "INTEGER",
    pl.Int64: "BIGINT",
    pl.Date: "DATE",
    pl.Decimal: "DECIMAL(12, 3)",
    pl.Boolean: "BOOLEAN",
}


def columns_of(rows, text_type="TEXT"):
    def kind(dtype):
        if dtype == pl.Datetime:
            return "TIMESTAMPTZ" if dtype.time_zone else "TIMESTAMP"
        return TYPES.get(dtype.base_type(), text_type)

    return ", ".join(f"{quoted(name)} {kind(dtype)}" for name, dtype in rows.schema.items())


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_duckdb(query, rows, ignoring_case=False):
    with duckdb.connect() as base:
        base.execute("SET TimeZone = 'Asia/Kolkata'")
        base.execute(f"CREATE TABLE people ({columns_of(rows, 'TEXT COLLATE NOCASE' if ignoring_case else 'TEXT')})")
        base.from_arrow(rows.to_arrow()).insert_into("people")
        return base.sql(query).pl().rows()


def in_sqlite(query, rows, ignoring_case=False):
    names = ", ".join(quoted(name) + " COLLATE NOCASE" * ignoring_case for name in rows.columns)
    with closing(sqlite3.connect(":memory:")) as base:
        base.execute(f"CREATE TABLE people ({names})")
        cells = rows.with_columns((pl.selectors.temporal() | pl.selectors.decimal()).cast(pl.String)).rows()
        base.executemany(f"INSERT INTO people VALUES ({', '.join('?' * rows.width)})", cells)
        return base.execute(query).fetchall()


def postgres_programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def postgres():
    """A server of its own, on a socket in a temporary folder. It refuses to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [postgres_programs() / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "robreg", "-E", "UTF8", "--locale=C", "--no-sync")
        run(
            "pg_ctl",
            "start",
            "-l",
            "log",
            "-o",
            f"-k {folder} -c listen_addresses= -c jit=off -c timezone=Asia/Kolkata",
        )

        def in_postgres(query, rows, ignoring_case=False):
            """It has no plain collation that ignores case, so it gets one that sorts a before B."""
            with closing(psycopg.connect(host=folder, user="robreg", dbname="postgres")) as base:
                text_type = 'TEXT COLLATE "und-x-icu"' if ignoring_case else "TEXT"
                base.execute(f"CREATE TEMP TABLE people ({columns_of(rows, text_type)})")
                with base.cursor().copy("COPY people FROM STDIN") as copy:
                    for row in rows.iter_rows():
                        copy.write_row(row)
                return base.execute(query).fetchall()

        try:
            yield in_postgres
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
