# A tool: 350 plus 8% is 378, and a third of that is 126. The model does none of the arithmetic.
#
#   petasos run workflows/bill.yaml
#   petasos run workflows/bill.yaml -i amount=92.5 -i tip_percent=12 -i people=4

description: Adds a tip to a bill and splits it, with the calculator.

inputs:
  amount: {type: number, default: 350}
  tip_percent: {type: number, default: 8}
  people: {type: integer, minimum: 1, default: 3}

budget: {iterations: 8}

agents:
  cashier:
    instructions: You do arithmetic one step at a time.
    tools: [calculator]
    require_tool: true

steps:
  split:
    agent: cashier
    prompt: >-
      Use the calculator to multiply {{ inputs.amount }} by {{ (100 + inputs.tip_percent) / 100 }}.
      Then use the calculator to divide the result by {{ inputs.people }}.
      What does each person pay?
