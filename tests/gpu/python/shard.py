"""A pytest plugin that keeps every n-th test, so that several processes can share a suite."""


def pytest_addoption(parser):
    parser.addoption("--shard", nargs=2, type=int, metavar=("INDEX", "COUNT"), required=True)


def pytest_collection_modifyitems(config, items):
    index, count = config.getoption("shard")
    items[:] = items[index::count]
