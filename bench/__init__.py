"""The benchmark harness: `python3 -m bench --help`. docs/performance.md has the method."""
