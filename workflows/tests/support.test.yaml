# petasos test workflows/tests/support.test.yaml

workflow: ../support.yaml

x-apology: &apology Sorry, we could not handle this at once. A person will write to you today.
x-mug: &mug "ORD-1001: stoneware mug, 1800 cents, delivered"
x-lost-machine: &lost-machine
  inputs: {order: ORD-1002, message: It never came. Refund me.}
  tools:
    look_up_order: "ORD-1002: espresso machine, 24900 cents, lost by the carrier"
    refund: Refunded 24900 cents for ORD-1002.

scenarios:
  a small refund needs nobody:
    replies:
      clerk:
        - call: {tool: refund, args: {cents: 1800}}
        - I am sorry about the mug. Your $18 is on its way back.
    tools:
      look_up_order: *mug
      refund: Refunded 1800 cents for ORD-1001.
    expect:
      conversations:
        reply: {prompt: {contains: [ORD-1001, 1800 cents, in pieces]}, tools: [look_up_order, refund]}
      called: {tool: refund, args: {cents: 1800}}
      output: {contains: $18}

  a large refund waits for a person:
    <<: *lost-machine
    replies:
      clerk: {call: {tool: refund, args: {cents: 24900}}}
    expect: {status: waiting, not_called: refund}

  a rejected refund does not run:
    <<: *lost-machine
    replies:
      clerk:
        - call: {tool: refund, args: {cents: 24900}}
        - The carrier is still looking for it.
    decisions: {refund: {reject: The carrier has until Friday.}}
    expect: {not_called: refund}

  a model that refunds twice pays once:
    <<: *lost-machine
    replies:
      clerk:
        - call: {tool: refund, args: {cents: 24900}}
        - call: {tool: refund, args: {cents: 24900}}
        - You have your money back.
    decisions: {refund: approve}
    expect:
      called: {tool: refund, times: 1}

  a refund that may have gone through is not tried again:
    replies:
      clerk: {call: {tool: refund, args: {cents: 1800}}, repeat: true}
    tools: {look_up_order: *mug, refund: {unknown: the connection was lost}}
    expect:
      status: waiting
      called: {tool: refund, times: 1}

  the order system is down:
    tools: {"*": {error: the order system is down}}
    expect: {status: failed, output: *apology, iterations: 0, not_called: refund}

  every call of the clerk fails:
    replies:
      clerk: {call: look_up_order, repeat: true}
    tools: {look_up_order: [*mug, {error: the order system is down}]}
    expect: {status: failed, output: *apology, iterations: {max: 8}, not_called: refund}

  the model times out:
    replies:
      clerk: {fail: timeout, repeat: true}
    tools: {look_up_order: *mug}
    expect: {status: failed, output: *apology, error: {contains: timed out}, iterations: 0}

  the model talks nonsense:
    replies:
      clerk:
        - call: {tool: refund, args: {cents: -5}}
        - call: {tool: refund, args: '{"cents": 18'}
        - call: give_everything_away
    tools: {look_up_order: *mug}
    expect: {status: failed, output: *apology, not_called: refund}
