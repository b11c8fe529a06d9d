# Questions over company documents, where not everyone may read everything. The application sends
# Prefold-Principal and Prefold-Permissions, and wraps each passage in <prefold-document id="..." version="...">.
# The indexing job reports each change with `prefold invalidate`.
version: 1

upstreams:
  local: {url: "http://vllm.internal:8000", models: ["qwen*"]}  # needs no key
  openai: {url: "https://api.openai.com", api_key_env: OPENAI_API_KEY}

# These hashes match no key. Replace them with what `prefold key new` prints.
tenants:
  search:
    key_sha256: ["0000000000000000000000000000000000000000000000000000000000000001"]
    upstream: [local, openai]  # Qwen models stay in-house; the rest go to OpenAI
  indexer:
    key_sha256: ["0000000000000000000000000000000000000000000000000000000000000002"]
    upstream: openai

models:
  qwen-internal: {window: 32768, cache_minimum: 16, price: {input: 0.05, output: 0.2}}

defaults:
  allowed_models: [qwen-internal, "gpt-5*"]
  require_principal: true  # without one, all users would share cached answers
  response_cache: {enabled: true, ttl_seconds: 3600}
  documents:
    on_outdated: withhold  # a passage from an older version is taken out of the history
    on_store_failure: refuse  # if revocations cannot be checked, do not guess
  order:
    volatile_blocks:  # fresh passages move behind the history, so that the history stays cached
      - {start: "<context>", end: "</context>"}
  provider_storage: {server_history: forbid}  # prefold cannot withhold text that the provider holds

rules:
  - name: contractors-stay-in-house
    match: {tenant: search, principal: "contractor-*"}
    set:
      allowed_models: [qwen-internal]

  # A held key opens only the inference routes unless the policy names more.
  - name: indexing
    match: {tenant: indexer}
    set:
      require_principal: false
      allowed_models: ["text-embedding-*"]
      open_routes: [/v1/embeddings]
