"""From primitives to kernels: fusion, tiling, and the loop IR in which kernels are written.

This package knows a target only as a `Target` description.
"""
