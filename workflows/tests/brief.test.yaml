# petasos test workflows/tests/brief.test.yaml

workflow: ../brief.yaml

scenarios:
  the editor works from the notes alone:
    replies:
      facts: "- The lift is replaced from 3 March."
      headline: '"A New Lift for Alder House"'
      brief: The lift will be replaced from 3 March.
    expect:
      conversations:
        brief: {prompt: {contains: from 3 March, lacks: bicycles}}
      output: "A New Lift for Alder House\n\nThe lift will be replaced from 3 March."

  one request fails, and is tried again:
    replies:
      facts: [{fail: server_error}, "- The lift is replaced."]
      "*": Fine.
    expect: {iterations: 3}

  the model times out:
    replies:
      facts: {fail: timeout, repeat: true}
      headline: A New Lift
    expect:
      status: failed
      steps: {facts: failed, headline: completed, brief: pending}
