# The real sessions name no model, so benchmarks/savings.py plays each as a model that is named after its client.
# All are counted with one vocabulary and priced alike. Only the cache differs, as it does in their recorded usage.
models:
  claude_code:
    marks_on: [chat]
    cache_seconds: 3600
    price: {input: 1, output: 5, cache_read: 0.1, cache_write: 2}
  pi:
    marks_on: [chat]
    cache_seconds: 300
    price: {input: 1, output: 5, cache_read: 0.1, cache_write: 1.25}
  codex:
    cache_seconds: 600
    price: {input: 1, output: 5, cache_read: 0.1}
  opencode:
    cache_seconds: 300
    price: {input: 1, output: 5, cache_read: 0.1}
