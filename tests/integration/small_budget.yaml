# For `prefold eval` with a small reader: the usual 8% of so small a budget is too little room for recall.
version: 1
defaults:
  recall: {share: 0.15}
