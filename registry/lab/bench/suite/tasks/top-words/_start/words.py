import argparse
import sys
from collections import Counter

parser = argparse.ArgumentParser(description="Count the words on standard input.")
args = parser.parse_args()
counts = sorted(Counter(sys.stdin.read().lower().split()).items())
for word, count in counts:
    print(word, count)
