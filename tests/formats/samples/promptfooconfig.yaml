# Made promptfoo.json: promptfoo eval --repeat 2 -o promptfoo.json
description: greetings
prompts:
  - { id: plain, label: plain, raw: "Hello, {{name}}" }
  - { id: warm, label: warm, raw: "Hello and welcome, {{name}}!" }
providers: [echo]
tests:
  - vars: { id: ada, name: Ada }
    assert:
      - { type: contains, value: Ada }
      - { type: contains, value: welcome, metric: warmth }
  - description: short enough
    vars: { name: Grace }
    metadata: { team: navy }
    assert:
      - { type: javascript, value: "output.length < 15 ? 1 : 0.25", threshold: 0.5 }
  - vars: { name: Alan }
    threshold: 0.5
    assert:
      - { type: contains, value: Alan }
      - { type: contains, value: Turing }
  - vars: { id: broken, name: Edsger }
    options: { transform: "output.no.such.thing" }
    assert:
      - { type: contains, value: Edsger }
  - vars: { id: unchecked, name: Barbara }
