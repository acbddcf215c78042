import pytest

from podgate.ledger.ledger import Ledger


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return f"postgresql+psycopg://{request.getfixturevalue('postgres')()}"


@pytest.fixture
def ledger(url):
    return Ledger(url)
