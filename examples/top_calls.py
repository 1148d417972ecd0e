"""Counts the calls in a recorded trace. Usage: top_calls.py TRACE"""

import sys
from collections import Counter

import underwatch

for name, count in Counter(it.name for it in underwatch.read_trace(sys.argv[1])).most_common(10):
    print(count, name)
