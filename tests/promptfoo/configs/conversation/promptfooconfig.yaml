# Each test continues the conversation of those before it.
providers: ["openai:gpt-4o-mini"]
prompts: ["file://chat.json"]
tests:
  - vars: {question: first}
    metadata: {conversationId: a}
    assert: [{type: equals, value: FIRST}]
  - vars: {question: another}
    metadata: {conversationId: b}
    assert: [{type: equals, value: wrong}]
  - vars: {question: second}
    metadata: {conversationId: a}
    assert: [{type: equals, value: SECOND}]
  - vars: {question: third}
    metadata: {conversationId: a}
    assert: [{type: equals, value: THIRD}]
