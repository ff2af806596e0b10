# petasos test workflows/tests/brief.test.yaml

workflow: ../brief.yaml

scenarios:
  the editor works from the notes alone:
    replies:
      facts: "- The work starts on 3 March."
      gist: The lift is replaced.
      headline: '"A New Lift"'
    expect:
      conversations:
        headline: {prompt: {contains: on 3 March, lacks: bicycles}}
      output: "A New Lift\n\nThe lift is replaced.\n\n- The work starts on 3 March."

  one request fails, and is tried again:
    replies:
      facts: [{fail: server_error}, "- The lift is replaced."]
      "*": Fine.
    expect: {iterations: 3}

  the model times out:
    replies:
      facts: {fail: timeout, repeat: true}
      gist: The lift is replaced.
    expect:
      status: failed
      steps: {facts: failed, gist: completed, headline: pending}
