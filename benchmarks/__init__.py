"""Orchestra against its peers. docs/performance.md gives the method."""
