"""Calls the installed package, and lists the libraries that were loaded from inside it."""

import sys

import tally

print("Python {}.{}".format(*sys.version_info))
print("sum_of_squares(10) = " + str(tally.sum_of_squares(10)))
print("gpu_count() = " + str(tally.gpu_count()))
with open("/proc/self/maps") as maps:
    bundled = {word.split("/")[-1] for word in maps.read().split() if "/tally/libs/" in word}
print("bundled: " + " ".join(sorted(bundled)))
