"""Making the tables in an empty database, and refusing those that we must not write to."""

import secrets
from importlib.resources import files

import psycopg
from toolberth import JournalError

from ._address import Address
from ._database import Connection, connect, translate

FORMAT_VERSION = 1

_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'toolberth'"


async def prepare(address: Address) -> tuple[str, str]:
    """The journal's id, and the password if it is one worth masking."""
    try:
        async with await connect(address) as connection:
            return await _identify(address, connection), _secret(connection.info)
    except psycopg.Error as error:
        raise translate(address, error) from None


async def _identify(address: Address, connection: Connection) -> str:
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise JournalError(f"The database {address} is encoded in {encoding}. It must be UTF8.")
    tables = await (await connection.execute(_TABLES)).fetchall()
    if not tables:
        await _create(connection)
    elif ("journal",) not in tables:
        raise JournalError(f'The schema "toolberth" in {address} is not a Toolberth journal.')
    found = await connection.execute("SELECT id, format FROM toolberth.journal")
    [(id, version)] = await found.fetchall()
    if version > FORMAT_VERSION:
        raise JournalError(
            f"{address} has journal format {version}, from a newer Toolberth; this one reads up "
            f"to {FORMAT_VERSION}. Upgrade Toolberth. The database was not changed."
        )
    return str(id)


async def _create(connection: Connection) -> None:
    schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
    try:
        await connection.execute(
            f"SELECT pg_advisory_xact_lock(hashtext('toolberth.schema')); {schema}"
            f"INSERT INTO toolberth.journal VALUES ('{secrets.token_hex(8)}', {FORMAT_VERSION})"
        )
    except (psycopg.errors.DuplicateTable, psycopg.errors.UniqueViolation):
        return  # Another process was first.


def _secret(info: psycopg.ConnectionInfo) -> str:
    # A development password such as "postgres" is a word, and masking it would garble the journal.
    public = (info.user, info.dbname, "toolberth", "postgres", "password")
    return "" if info.password in public else info.password
