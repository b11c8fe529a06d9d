# A support assistant on Azure OpenAI that can issue refunds. Conversations are long, and a limit must hold even
# if the model is talked out of it.
version: 1

upstreams:
  azure: {url: "https://example.openai.azure.com", api_key_env: AZURE_OPENAI_API_KEY}

# These hashes match no key. Replace them with what `prefold key new` prints.
tenants:
  chat-widget:
    key_sha256: ["0000000000000000000000000000000000000000000000000000000000000001"]
    upstream: azure
  agent-console:
    key_sha256: ["0000000000000000000000000000000000000000000000000000000000000002"]
    upstream: azure
  email-pilot:
    key_sha256: ["0000000000000000000000000000000000000000000000000000000000000003"]
    upstream: azure

# Azure requests name a deployment. This says which model is behind it: its window, its cache and its price.
models:
  support-prod: {like: gpt-5.6}

defaults:
  allowed_models: [support-prod]
  require_principal: true  # the customer's id, so that their records can be found and purged
  instructions: Never quote internal prices. Answer in the customer's language.
  reference_files: [support-handbook.md]  # the same for every customer, so the provider caches it
  budget: {max_input_tokens: 16000}
  ledger:
    constraint_cues: ["(?i)do not (call|email) me", "不要(打电话|发邮件)"]
  protect:
    tools: [verify_identity]
  provider_storage: {store: forbid, server_history: forbid, long_cache_retention: forbid}
  audit: {store_text: true, retention_days: 30}
  guards:
    # `maximum` says nothing of a string or a missing field, so state the type and require it too.
    - tool: issue_refund
      arguments:
        required: [amount]
        properties:
          amount: {type: number, exclusiveMinimum: 0, maximum: 500}

rules:
  # Guards add up: a rule can lower the limit and can never lift it.
  - name: self-service
    match: {tenant: chat-widget}
    set:
      guards:
        - {tool: issue_refund, arguments: {properties: {amount: {type: number, maximum: 50}}}}
        - {tool: close_account, arguments: false}

  # A team that is trying prefold out: its requests go through unchanged, and the dashboard shows what
  # enforcing would have done.
  - name: pilot
    match: {tenant: email-pilot}
    set: {mode: observe}
