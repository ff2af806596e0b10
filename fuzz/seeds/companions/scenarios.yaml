x-common: &common
  inputs: {order: a}
  run: {id: one, date: "2030-01-02"}
  max_iterations: 9
scenarios:
  sent:
    <<: *common
    replies:
      writer:
        - {call: {tool: web_search, args: {query: ferry}, result: At seven.}, when: a}
        - {fail: timeout, message: Slow.}
        - {say: A draft., finish: cut_off, tell: Be brief., repeat: true}
      critic: {say: {score: 95}}
    tools: {mail: [Sent., {error: down}, {unknown: lost}]}
    decisions:
      gate: {answer: {choice: send}}
      paid: {signal: {cents: 1}, when: "paid:a"}
      "*": timeout
    expect:
      status: completed
      steps: {stop: skipped}
      called: {tool: mail, times: 1, args: {text: {contains: draft}}}
      not_called: web_search
      iterations: {max: 8}
      output: {has: {total: 1}}
      conversations: {polish/draft: {prompt: {matches: "a+"}}}
