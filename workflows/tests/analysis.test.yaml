# petasos test workflows/tests/analysis.test.yaml

workflow: ../analysis.yaml
workdir: ../..

scenarios:
  each task builds on the findings before it:
    replies:
      planner: {say: {tasks: [Total the north., Total the south.]}}
      work/0:
        - call: [{tool: total_sales, args: {name: north}}, {tool: state_get, args: {key: findings}}]
        - call: {tool: state_put, args: {key: findings, value: north 120}}
        - The north sold 120.
      work/1:
        - call: [{tool: total_sales, args: {name: south}}, {tool: state_get, args: {key: findings}}]
        - call: {tool: state_put, args: {key: findings, value: "north 120, south 95"}}
        - The south sold 95.
      report: The north sold 25 more.
    tools:
      total_sales:
        - {args: {name: north}, result: 120 units}
        - {args: {name: south}, result: 95 units}
    expect:
      conversations:
        report: {prompt: {contains: [north sold 120, south sold 95]}}
      state: {findings: "north 120, south 95"}

  a write without a read changes nothing:
    replies:
      planner: {say: {tasks: [Guess.]}}
      analyst:
        - call: [{tool: total_sales, args: {name: tea}}, {tool: state_put, args: {key: findings, value: a guess}}]
        - I could not write.
      report: Nothing was found.
    tools: {total_sales: 420 units}
    expect:
      state: {findings: ""}

  the plan is nonsense:
    replies:
      planner: {say: {tasks: []}, repeat: true}
    expect:
      status: failed
      steps: {plan: failed, work: pending}
