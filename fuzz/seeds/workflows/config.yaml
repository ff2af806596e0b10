models:
  default: {provider: openai, model: m, price: {input: 1, output: 2}, fallback: [other]}
  other: anthropic/n
