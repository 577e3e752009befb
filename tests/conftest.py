import pytest


@pytest.fixture(scope="session", autouse=True)
def private_code_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRIMIR_CACHE_DIR", str(tmp_path_factory.mktemp("code-cache")))
        yield
