import pytest
from toolberth_testing.servers import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.database()
