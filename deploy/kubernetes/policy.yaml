# A safe start: nothing is changed, and the dashboard shows what enforcing would save. ../policies has fuller examples.
version: 1
defaults:
  mode: observe
