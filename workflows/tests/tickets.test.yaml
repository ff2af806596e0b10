# petasos test workflows/tests/tickets.test.yaml

workflow: ../tickets.yaml

x-ticket: &ticket {text: I was charged twice for one order.}

scenarios:
  a ticket gets a category:
    inputs: *ticket
    replies:
      sorter: {say: {category: billing}}
    expect:
      conversations:
        sort: {prompt: {contains: charged twice}}
      iterations: 1
      output: {equals: {category: billing}}

  a made-up category is sent back:
    inputs: *ticket
    replies:
      sorter:
        - say: {category: money}
        - say: {category: billing}
    expect: {iterations: 2, output: {equals: {category: billing}}}

  the model talks nonsense:
    inputs: *ticket
    replies:
      sorter: {say: Purple monkey dishwasher., repeat: true}
    expect: {status: failed, iterations: 4}
