# Plan and execute: the plan is made once, then carried out one task at a time. Each task is
# stored when it ends, so a resumed run goes on with the next.
#
#   petasos run workflows/analysis.yaml

description: Answers a question about a table of sales by making a plan and following it.

inputs:
  question: {type: string, default: "Which region sold more units, and by how many?"}

budget: {iterations: 70}

state:
  findings: ""

tools:
  total_sales:
    description: The units and dollars sold in one region, or of one product.
    args:
      name: {enum: [north, south, tea, coffee]}
    run: [sh, workflows/data/sales/total.sh, "{{ args.name }}"]
    effect: read_only

agents:
  planner:
    instructions: You break a question about data into two or three small tasks, in order.
  # A starting point for data analysis: many turns, and summaries as it goes.
  analyst:
    instructions: |
      You do one task of an analysis. First call total_sales for each figure that you need.
      Then read the state key `findings`, which holds what earlier tasks found, and add one line
      to it. Then answer in one sentence.
    tools: [total_sales, calculator, state_get, state_put]
    max_iterations: 20
    require_tool: true
    context: {strategy: summary, window: 8}

steps:
  plan:
    agent: planner
    prompt: "Plan how to answer this from the attached table: {{ inputs.question }}"
    attach: workflows/data/sales/sales.csv
    output:
      tasks: {type: array, items: {type: string}, minItems: 1, maxItems: 3}

  work:
    for_each: steps.plan.output.tasks
    concurrency: 1
    agent: analyst
    prompt: "The question is: {{ inputs.question }}\nTask {{ index + 1 }} of {{ steps.plan.output.tasks | length }}: {{ item }}"

  report:
    prompt: |
      In two sentences, answer: {{ inputs.question }}

      What the analysis found:
      {{ steps.work.output | join('\n') }}
