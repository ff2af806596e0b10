model:
  default: anthropic/claude-opus-4.6
  provider: anthropic
  base_url: https://openrouter.ai/api/v1
  api_key: sk-ant-SECRET
  context_length: 200000
providers:
  gateway:
    base_url: https://gateway.example/v1
    key_env: GATEWAY_KEY
    extra_headers: {X-Access: SECRET-1}
fallback_providers:
  - {provider: openrouter, model: openai/gpt-5}
  - {provider: openai-codex, model: gpt-5}
  - {provider: "custom:gateway", model: qwen3}
agent:
  max_turns: 60
  verbose: false
compression:
  enabled: yes
  threshold: 0.6
  target_ratio: 0.2
  protect_last_n: 20
auxiliary:
  compression: {provider: google, model: google/gemini-3-flash, base_url: ""}
delegation:
  model: claude-haiku-4-5
  provider: ""
  max_iterations: 25
  max_spawn_depth: 2
toolsets: [terminal, browser]
mcp_servers:
  issues:
    command: npx
    args: [-y, issues-mcp, --token, SECRET, "${userHome}"]
    env: {ISSUES_PAT: ghp_SECRET, MODE: strict, ORG: "${env:ORG}"}
    timeout: 120
    tools:
      include: [list, "get_*"]
  my.db:
    command: db-mcp
    args: ["postgresql://ann:SECRET@db.example/shop"]
  pay:
    url: https://pay.example/mcp
    headers: {Authorization: Bearer SECRET}
    tools: {exclude: [refund]}
  old: {command: old-mcp, enabled: false}
telegram:
  token: SECRET
