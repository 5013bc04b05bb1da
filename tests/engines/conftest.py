import functools

import pytest
from support.engine_models import contract_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the path of the contract's model in a format."""
    return functools.partial(contract_model, tmp_path_factory.mktemp("contract"))
