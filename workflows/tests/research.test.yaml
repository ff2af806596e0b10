# petasos test workflows/tests/research.test.yaml

workflow: ../research.yaml
workdir: ../..

scenarios:
  the critic sends a draft back:
    replies:
      reader:
        - {when: Visits during, say: A Sunday drew 410 visits.}
        - {when: Costs of, say: "A Sunday cost $1,150."}
        - {when: Survey of, say: 44% cannot come on another day.}
      writer: [Keep it for its 900 visits., Keep it for its 410 visits.]
      critic:
        - {when: 900 visits, say: {pass: false, feedback: The notes say 410.}}
        - {say: {pass: true}}
    expect:
      conversations:
        write: {prompt: {contains: [410 visits, "$1,150", 44%]}}
      iterations: 7
      output: Keep it for its 410 visits.

  the critic is never content:
    replies:
      reader: A note.
      writer: {say: A draft., repeat: true}
      critic: {say: {pass: false, feedback: It is too short.}}
    expect: {status: failed, error: {contains: It is too short.}}

  a source is missing:
    inputs: {sources: [no-such-file.md]}
    expect: {status: failed, error: {contains: cannot attach}, iterations: 0}
