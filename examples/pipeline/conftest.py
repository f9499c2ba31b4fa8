pytest_plugins = ["orchestra.testing.fixtures"]
