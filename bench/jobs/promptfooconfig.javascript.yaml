prompts: ["{{question}}"]
providers: ["openai:gpt-4o-mini"]
defaultTest:
  assert:
    - {type: equals, value: "{{answer}}"}
    - {type: icontains, value: question}
    - {type: javascript, value: output.length < 100}
tests: file://tests.csv
