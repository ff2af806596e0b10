chat: order
inputs: {order: string}
budget:
  shared: [{name: "customer:{{ inputs.order }}", cost_usd: 5, per: day}]
tools:
  mail: {description: Sends., args: {text: string}, run: [mail, "{{ args.text }}"], price: 0.01, deny_if: not args.text}
  web_search: {provider: searxng, base_url: "http://localhost:1"}
agents:
  writer: {tools: [web_search], handoffs: [critic], isolate: true}
  critic: {inherit_history: true}
triggers:
  nightly: {cron: "0 6 * * MON-FRI", zone: Europe/Lisbon, with: {order: a}}
  hook: {webhook: {verify: github, secret: "${SECRET}"}, if: body.a == 1, with: {order: "{{ body.b }}"}}
notify:
  - {when: [waiting, failed], tool: mail, with: {text: "{{ run.summary }}"}}
steps:
  polish:
    repeat: {max: 5, until: output.review.score >= 90, every: 1s, else: keep}
    steps:
      draft: {agent: writer, prompt: "{{ previous.draft | default('') | find('a+') }}"}
      review: {agent: critic, prompt: "{{ steps.draft.output }}", output: {score: integer}}
  gate: {ask: "Send?", output: {choice: {enum: [send, drop]}}, timeout: 2d, default: {choice: drop}}
  stop: {if: steps.gate.output.choice == 'drop', fail: Dropped.}
  send: {tool: mail, with: {text: "{{ steps.polish.output.draft }}"}}
  nap: {wait: 1h}
  paid: {needs: send, wait_for: "paid:{{ inputs.order }}", output: {cents: integer}}
  sum: {value: {total: "{{ steps.paid.output.cents }}"}}
