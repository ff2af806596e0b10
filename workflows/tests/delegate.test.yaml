# petasos test workflows/tests/delegate.test.yaml

workflow: ../delegate.yaml
workdir: ../..

x-delegation: &delegation
  call:
    tool: delegate_task
    args:
      tasks:
        - {agent: reader, goal: Record the problem in workflows/data/reports/harbour.txt}
        - {agent: reader, goal: Record the problem in workflows/data/reports/station.txt}

scenarios:
  each reader records its shop's problem:
    replies:
      lead: [*delegation, A freezer is broken and flour came late.]
      reader:
        - {when: harbour, call: {tool: read_file, args: {path: workflows/data/reports/harbour.txt}}}
        - {when: harbour, call: {tool: state_put, args: {key: harbour, value: broken freezer}}}
        - {when: station, call: {tool: read_file, args: {path: workflows/data/reports/station.txt}}}
        - {when: station, call: {tool: state_put, args: {key: station, value: late flour}}}
        - Recorded.
    tools: {read_file: {real: true}}
    expect:
      state: {harbour: broken freezer, station: late flour}
      iterations: 8

  every file is unreadable, and the lead still answers:
    replies:
      lead: [*delegation, Neither report could be read.]
      reader: {call: {tool: read_file, args: {path: report.txt}}, repeat: true}
    tools: {read_file: {error: there is no such file}}
    expect:
      not_called: state_put
      output: {contains: Neither report}
