"""Orchestra against its peers. docs/design/performance.md gives the method."""
