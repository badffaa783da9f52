prompts: ["{{question}}"]
providers: ["openai:gpt-4o-mini"]
defaultTest:
  assert:
    - {type: equals, value: "{{answer}}"}
    - {type: icontains, value: question}
    - {type: regex, value: '\d+$'}
tests: file://tests.csv
