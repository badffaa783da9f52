# With no prompts, the prompt is the variable "prompt".
providers:
  - id: "{{env.SERVER}}/app"
    label: app
    config:
      method: POST
      body: {question: "{{prompt}}{{extra}}"}
      transformResponse: json.answers[0].text
tests:
  - vars: {prompt: hello}
    assert: [{type: equals, value: HELLO}]
  - vars: {extra: only this}
    assert: [{type: contains, value: only}]
