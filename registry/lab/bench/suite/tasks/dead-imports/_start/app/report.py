import csv as tables
import sys
import time
from collections import Counter, OrderedDict
from datetime import date


def write(days: list[date]) -> None:
    # It takes time to count them.
    tables.writer(sys.stdout).writerows(Counter(days).items())
