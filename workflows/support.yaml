# Answers a customer. A refund runs at most once for each order, whatever crashes or is asked
# again, and one above $50 waits for a person.
#
#   petasos run workflows/support.yaml
#   petasos run workflows/support.yaml -i order=ORD-1002 -i message="It never came. Refund me."
#   petasos pending
#
# The refund is a line in target/gallery/refunds.log. Put your own command in its place.

description: Answers a customer about one order, and refunds it if that is right.

inputs:
  order: {type: string, pattern: '^ORD-[0-9]+$', default: ORD-1001}
  message: {type: string, default: The mug arrived in pieces. Can I have my money back?}

budget: {iterations: 12}

tools:
  look_up_order:
    description: What the customer ordered, its price in cents, and where it is.
    run: [sh, workflows/data/support/orders.sh, show, "{{ inputs.order }}"]
    effect: read_only
    no_effect_exits: [3]
  refund:
    description: Refunds this order.
    args:
      cents: {type: integer, minimum: 1, description: "The order's price, or a part of it."}
    run: [sh, workflows/data/support/orders.sh, refund, "{{ inputs.order }}", "{{ args.cents }}"]
    once: "refund:{{ inputs.order }}"
    approve_if: args.cents > 5000
    # The script exits with 3 when it refuses, which leaves the order free to be refunded later.
    no_effect_exits: [3]

agents:
  # A starting point for support: a short window that never loses an id.
  clerk:
    instructions: |
      You answer a shop's customers, briefly and kindly.
      Refund an order that is broken or lost, and no other. Promise nothing that you have not done.
    tools: [look_up_order, refund]
    max_iterations: 12
    context: {strategy: sliding_window, window: 10, pin: ['ORD-\d+']}

steps:
  # A step, because a small model may skip the look-up and invent the price.
  order: {tool: look_up_order}

  reply:
    agent: clerk
    prompt: "About order {{ steps.order.output }}, the customer writes: {{ inputs.message }}"

on_failure: Sorry, we could not handle this at once. A person will write to you today.
