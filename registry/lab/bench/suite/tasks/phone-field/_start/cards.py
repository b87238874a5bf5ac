import sys

from reader import read

for contact in map(read, sys.stdin):
    print(f"{contact.name} <{contact.email}>")
