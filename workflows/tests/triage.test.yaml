# petasos test workflows/tests/triage.test.yaml

workflow: ../triage.yaml
workdir: ../..

x-apology: &apology Sorry, we could not handle this at once. A person will write to you today.

scenarios:
  the rule answers, and no model is asked:
    inputs: {message: "What are your opening hours?"}
    commands: {rule: {real: true}}
    expect:
      iterations: 0
      output: {contains: "9:00 to 18:00"}

  a simple question stays at the front desk:
    inputs: {message: "What does shipping cost?"}
    commands: {rule: ""}
    replies:
      sort: {say: {kind: simple}}
      answer: It costs $5.
    expect:
      conversations:
        answer: {prompt: {contains: Shipping costs $5}}
      steps: {escalate: skipped}
      output: It costs $5.

  a message with an order goes straight to the specialist:
    commands: {rule: ""}
    replies:
      specialist:
        - call: {tool: look_up_order, args: {order: ORD-1003}}
        - It is due on Friday.
    tools: {look_up_order: "ORD-1003: paper filters, 650 cents, in transit and due on Friday"}
    expect:
      steps: {sort: skipped, answer: skipped}
      output: It is due on Friday.

  the model talks nonsense:
    inputs: {message: "Do you sell kettles?"}
    commands: {rule: ""}
    replies:
      sort: {say: Purple monkey dishwasher., repeat: true}
    expect: {status: failed, steps: {sort: failed}, iterations: {max: 4}, output: *apology}

  the account has no credit:
    commands: {rule: ""}
    replies:
      specialist: {fail: no_credit}
    expect: {status: failed, error: {contains: no credit}, output: *apology}
