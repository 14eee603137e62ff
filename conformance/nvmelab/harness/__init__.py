"""Plans the cases, starts devices and guests, recovers them, and records the results.

The pytest plugin and the Robot library are front ends of this package.
"""
