# A dollar cap makes every request hold and settle. It is far too high to be reached.
budget: {iterations: 400, cost_usd: 100}
inputs: {task: string}

x-model: &model
  base_url: "${URL}"
  api_key: [first, second, third]
  price: {input: 3, output: 15}
  context_window: 4000
  max_tokens: 512
  idle_timeout: 1s
  rate_limit: {concurrency: 48}

models:
  default: {<<: *model, model: chat, fallback: [responses, messages, converse]}
  responses: {<<: *model, model: responses, api_mode: codex_responses}
  messages: {<<: *model, model: messages, api_mode: anthropic_messages}
  converse: {<<: *model, model: converse, api_mode: bedrock_converse}

tools:
  mark:
    description: Has an effect from a process of its own.
    args: {deed: string}
    run: [sh, -c, 'echo "$1" >> deeds && echo "did $1"', sh, "{{ args.deed }}"]

agents:
  lead:
    instructions: lead
    tools: [page, mark]
    delegates: [helper]
  helper:
    instructions: helper
    tools: [state_get, state_put, stamp]

steps:
  work: {agent: lead, prompt: "{{ inputs.task }}"}
