# petasos test workflows/tests/bill.test.yaml

workflow: ../bill.yaml

scenarios:
  the calculator does the arithmetic:
    replies:
      cashier:
        - call: {tool: calculator, args: {a: 350, b: 1.08, operation: multiply}}
        - call: {tool: calculator, args: {a: 378, b: 3, operation: divide}}
        - Each pays 126.
    expect:
      conversations:
        split: {prompt: {contains: multiply 350 by 1.08}}
      called: {tool: calculator, times: 2}
      output: Each pays 126.

  a guess is sent back:
    replies:
      cashier:
        - About 130.
        - call: {tool: calculator, args: {a: 378, b: 3, operation: divide}}
        - Each pays 126.
    expect: {output: Each pays 126.}

  the model goes in circles:
    replies:
      cashier: {call: {tool: calculator, args: {a: 1, b: 1, operation: add}}, repeat: true}
    expect: {status: failed, error: {contains: loop}}

  the budget runs out:
    max_iterations: 2
    replies:
      cashier:
        - call: {tool: calculator, args: {a: 350, b: 1.08, operation: multiply}}
        - With the tip it is 378. I have not divided it.
    expect: {status: exhausted, iterations: 2, output: {contains: "378"}}
