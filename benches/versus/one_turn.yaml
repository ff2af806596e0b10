models:
  default: {base_url: "${URL}", model: mock}
agents:
  researcher:
    instructions: Look things up until you know enough.
    tools: [calculator]
steps:
  find: {agent: researcher, prompt: Find out about 0.}
