# Delegation: a lead hands each report to a reader of its own. The readers run together, read their
# files and write what they find to the shared state.
#
#   petasos run workflows/delegate.yaml

description: Collects the problems from several shops' weekly reports.

inputs:
  reports:
    type: array
    items: {type: string}
    default:
      - workflows/data/reports/harbour.txt
      - workflows/data/reports/station.txt

budget: {iterations: 16}

agents:
  lead:
    instructions: You hand work to readers, and report what they found.
    delegates: [reader]
    require_tool: true
  reader:
    description: Reads one report and records its problem. The goal must give the file's path.
    instructions: >-
      First call read_file with the whole path. Then call state_put, with the shop's name as the key and
      the report's last line as the value. Then say what the problem is.
    tools: [read_file, state_put]
    require_tool: true

steps:
  collect:
    agent: lead
    prompt: |
      Delegate these {{ inputs.reports | length }} tasks to the reader, with exactly these goals and no context:
      {% for report in inputs.reports -%}
      - Read the file at the path `{{ report }}`
      {% endfor %}

output: |-
  {{ steps.collect.output }}

  Shared state: {{ state }}
