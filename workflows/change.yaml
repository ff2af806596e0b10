# A code change: a plan, a review of each file at once, the edit, the tests, and a person's sign-off.
#
#   petasos run workflows/change.yaml
#
# It works on a copy of data/shop, in target/gallery/shop.

description: Plans, reviews and makes a code change, until the tests pass and a person accepts it.

inputs:
  task:
    type: string
    default: Orders of ten or more should get 10% off, but an order of exactly ten gets nothing.

budget: {iterations: 60}

agents:
  planner:
    instructions: Plan the smallest change that does the task. First read each whole file.
    tools: [read_file]
  reviewer:
    instructions: Read one file with read_file, and then say in two sentences what the plan could break in it.
    tools: [read_file]
  writer:
    instructions: Edit the code. First call read_file, and then patch. Do not describe a call.
    tools: [read_file, patch]
    require_tool: true

steps:
  copy:
    run: |
      mkdir -p target/gallery/shop
      cp workflows/data/shop/*.rs target/gallery/shop
      ls target/gallery/shop/*.rs
    effect: idempotent

  plan:
    agent: planner
    prompt: |
      {{ inputs.task }}

      The code is in these files:
      {{ steps.copy.output }}
    output:
      summary: string
      files: {type: array, items: {type: string}, maxItems: 3, description: The paths to change.}

  review:
    for_each: steps.plan.output.files
    agent: reviewer
    prompt: "Review {{ item }} for this plan: {{ steps.plan.output.summary }}"

  write:
    agent: writer
    prompt: |
      {{ inputs.task }}

      The plan: {{ steps.plan.output.summary }}
      {% for path in steps.plan.output.files %}
      On {{ path }}, the reviewer says: {{ steps.review.output[loop.index0] }}
      {% endfor %}
    # What a failed run prints goes back to the writer. The tests are copied afresh each time, so
    # weakening them does not help.
    check:
      run: |
        cp workflows/data/shop/tests.rs target/gallery/shop &&
          rustc --edition 2021 --test target/gallery/shop/tests.rs -o target/gallery/shop/tests &&
          target/gallery/shop/tests
      retries: 3

  signoff:
    approve: "The tests pass. Accept this change? {{ steps.write.output }}"

output: "{{ steps.write.output }}"
