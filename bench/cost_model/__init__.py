"""Times the tile configs of the generated kernels, and fits the cost model to the timings."""
