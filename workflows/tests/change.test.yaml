# petasos test workflows/tests/change.test.yaml

workflow: ../change.yaml

x-edit: &edit
  call: {tool: patch, args: {path: price.rs, old_string: "> 10", new_string: ">= 10"}, result: Patched.}
x-plan: &plan
  planner: {say: {summary: Compare with >=., files: [price.rs, receipt.rs]}}
  reviewer: Nothing could break.

scenarios:
  failing tests send the writer back, and a person signs off:
    commands:
      copy: price.rs receipt.rs
      write: [{error: ten_items_get_the_discount failed}, 3 passed]
    replies:
      <<: *plan
      writer: [*edit, Done., *edit, Ten items now get the discount.]
    decisions: {signoff: approve}
    expect:
      called: {tool: patch, times: 2}
      output: Ten items now get the discount.

  nobody is asked while the tests fail:
    commands: {copy: price.rs, write: {error: 1 test failed}}
    replies:
      <<: *plan
      writer: [*edit, {say: It works now., repeat: true}]
    expect:
      status: failed
      steps: {write: {status: failed, error: {contains: 1 test failed}}, signoff: pending}

  a person rejects the change:
    commands: {"*": ok}
    replies:
      <<: *plan
      writer: [*edit, Done.]
    decisions: {signoff: {reject: Not before the sale.}}
    expect: {status: failed, error: {contains: Not before the sale.}}
