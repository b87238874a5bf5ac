"""The metadata that every table belongs to."""

from sqlalchemy import BigInteger, Connection, Integer, MetaData, String, Table
from sqlalchemy.dialects import postgresql, sqlite

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

#: Names and digests sort by bytes on both databases, whatever the cluster's locale.
Identifier = String().with_variant(String(collation="C"), "postgresql")
#: SQLite numbers rows by itself only for a plain INTEGER key.
Serial = BigInteger().with_variant(Integer(), "sqlite")


def insert_into(db: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT that can take an ON CONFLICT clause on this database."""
    return postgresql.insert(table) if db.dialect.name == "postgresql" else sqlite.insert(table)
