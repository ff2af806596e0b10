# Three roles: two read the text at the same time, and an editor heads what they wrote. The facts
# reach the brief as the analyst found them, since a small model bends what it rewrites.
#
#   petasos run workflows/brief.yaml
#   petasos run workflows/brief.yaml --input-file text=article.txt

description: Turns a text into a short brief that keeps its facts.

inputs:
  text:
    type: string
    default: >-
      Notice to all tenants of Alder House. As many of you will have noticed, the lift has been
      unreliable since the winter, and we have decided to replace it rather than repair it again.
      The work starts on 3 March and should take six weeks. The lift cannot be used during that
      time. Noisy work is limited to weekdays from 8:00 to 17:00. The new lift costs 84,000 euros,
      which comes from the reserve fund, so rents will not rise. Tenants who cannot manage the
      stairs can move to a ground-floor flat free of charge, but must tell the building office by 14
      February. Please also take your bicycles out of the basement by 28 February, because the
      builders need the space. We are sorry for the trouble and thank you for your patience.

agents:
  analyst:
    instructions: You extract facts from a text, in its own words. You add nothing.
  summariser:
    instructions: You say plainly what a text is about. You add nothing.
  editor:
    instructions: You write plain, factual headlines.

steps:
  facts:
    agent: analyst
    prompt: |-
      {{ inputs.text | trim }}

      List the key facts of the text above as at most five short bullet points.
  gist:
    agent: summariser
    prompt: |-
      {{ inputs.text | trim }}

      Give the main point of the text above in one short sentence.
  headline:
    agent: editor
    prompt: |-
      {{ steps.gist.output }}

      {{ steps.facts.output }}

      Write a short title for the notes above.

output: |-
  {{ steps.headline.output | trim('" ') }}

  {{ steps.gist.output }}

  {{ steps.facts.output }}
