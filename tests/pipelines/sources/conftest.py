import pytest


@pytest.fixture(scope="session")
def metastore_port(tmp_path_factory):
    from tests.pipelines.sources.servers import hive_metastore

    with hive_metastore(tmp_path_factory.mktemp("hive")) as server:
        yield server.port
