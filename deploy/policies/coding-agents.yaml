# Coding agents on developers' machines and in CI. prefold holds the provider keys, so a developer has only a
# prefold key and no agent can go around this file.
version: 1

upstreams:
  openai: {url: "https://api.openai.com", api_key_env: OPENAI_API_KEY, apis: [chat, responses]}
  anthropic: {url: "https://api.anthropic.com", api_key_env: ANTHROPIC_API_KEY, apis: [messages]}
  google: {url: "https://generativelanguage.googleapis.com", api_key_env: GEMINI_API_KEY, apis: [gemini]}

# These hashes match no key. Replace them with what `prefold key new` prints; list two while you rotate a key.
tenants:
  developers:
    key_sha256: ["0000000000000000000000000000000000000000000000000000000000000001"]
    upstream: [openai, anthropic, google]  # the first that serves the request's API
  ci:
    key_sha256: ["0000000000000000000000000000000000000000000000000000000000000002"]
    upstream: [openai, anthropic]

defaults:
  allowed_models: ["gpt-*", "claude-*", "gemini-*"]
  # Well below 272,000 tokens, past which OpenAI doubles the price of input. An agent's system prompt and tools
  # cannot be folded, and nor can the one long message in which opencode and pi ask for a summary. So forward a
  # prompt that will not fit instead of ending the session.
  budget: {max_input_tokens: 160000, on_overflow: forward}
  open_routes: ["/v1/alpha/search"]  # Codex's web search; a prefold key opens only the inference routes by itself
  instructions: |
    Never write a secret into a file, a commit or a command line.
    Do not push to the main branch; open a pull request.
  protect:
    tools: [update_plan, "todo*"]  # the agent's own plan stays word for word

rules:
  # Nobody watches an agent in CI: spend less, and keep it off the web.
  - name: unattended
    match: {tenant: ci}
    set:
      budget: {max_input_tokens: 64000}
      trim: {max_result_tokens: 8000}  # a build log is cut as it arrives
      open_routes: []
      guards:
        - {tool: "web*", arguments: false}  # no arguments satisfy `false`, so every call is blocked

  # This model costs five times as much above 100,000 tokens.
  - name: haiku-price-step
    match: {tenant: developers, model: "claude-haiku-5*"}
    set:
      budget: {max_input_tokens: 90000}
