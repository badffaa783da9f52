# Every form of prompt, test and template.
description: Forms
providers: ["openai:gpt-4o-mini"]
prompts:
  - "Tell {{name | default('a friend')}} about {{topic}} in {{env.SHOP}}"
  - id: file://loops.txt
    label: loops
  - raw: "{{ topic | upper }} {{ facts | dump }} {{ facts }}"
    label: dumped
  - file://several.txt
  - file://chat.yaml
  - file://chat.json
  - file://prompt.py:write
  - file://prompt.js
assertionTemplates:
  mentionsTopic: {type: icontains, value: "{{topic}}"}
defaultTest:
  vars: {facts: {year: 1610, kinds: [green, black]}}
  assert:
    - {type: not-icontains, value: forbidden, metric: safe}
  options:
    provider: {text: "openai:chat:own-judge", embedding: "openai:embedding:own-embedder"}
    rubricPrompt: "{{rubric}}: {{output}}"
tests:
  - vars: {topic: tea, name: "Ann <O'Neil> & co"}
    assert: [{$ref: "#/assertionTemplates/mentionsTopic"}]
  - vars: {topic: forbidden fruit}
  - vars: {topic: "file://topic.txt"}
    metadata: {id: from-a-file}
    assert: [{type: llm-rubric, value: '«{"pass": true}»'}]
  - vars: {topic: [milk, rice]}
    assert: [{type: icontains, value: rice}]
  - file://tests.yaml
  - file://tests.json
  - file://tests.csv
