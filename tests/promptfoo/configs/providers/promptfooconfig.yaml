# Every provider, with options. The scripted server answers with the last message in capitals.
prompts:
  - "Say {{word}}"
  - file://chat.json
providers:
  - echo
  - openai:gpt-4o-mini
  - id: openai:chat:gpt-4o-mini
    label: tuned
    config: {temperature: 0.3, max_tokens: 50, top_p: 0.9, seed: 7, stop: [END], response_format: {type: json_object}}
    transform: output.trim()
  - id: openai:responses:gpt-4o-mini
    config: {max_output_tokens: 60}
  - id: anthropic:messages:claude-sonnet-4-5
    config: {max_tokens: 70, temperature: 0.2}
  - id: google:gemini-3.1-pro-preview
    config: {apiBaseUrl: "{{env.SERVER}}", temperature: 0.1, maxOutputTokens: 80}
  - id: ollama:chat:llama3.2
    config: {temperature: 0.4, num_predict: 90}
  - ollama:completion:llama3.2
  - id: groq:llama-3.3-70b-versatile
    config: {apiBaseUrl: "{{env.SERVER}}/groq/v1", temperature: 0.5}
  - id: mistral:mistral-small-latest
    config: {apiBaseUrl: "{{env.SERVER}}/mistral/v1", max_tokens: 100}
  - id: deepseek:deepseek-chat
    config: {apiBaseUrl: "{{env.SERVER}}/deepseek/v1", reasoning_effort: low}
  - id: togetherai:meta-llama/Llama-3-8b
    config: {apiBaseUrl: "{{env.SERVER}}/together/v1", temperature: 0.2, repetition_penalty: 1.1}
  - id: cerebras:llama3.1-8b
    config: {apiBaseUrl: "{{env.SERVER}}/cerebras/v1", max_completion_tokens: 110}
  - id: litellm:chat:my-model
    config: {apiBaseUrl: "{{env.SERVER}}/litellm/v1"}
  - exec:sh answer.sh 'two words'
  - id: azure:chat:my-deployment
    config: {apiBaseUrl: "{{env.SERVER}}", apiVersion: "2024-10-21", temperature: 0.6}
  - id: http
    label: http with a path
    config:
      url: "{{env.SERVER}}/app"
      method: POST
      headers: {Content-Type: application/json, X-Word: "{{word | length}}"}
      body: {question: "{{prompt}}", options: {word: "{{word}}", count: 2}}
      transformResponse: json.answers[0].text
  - id: http
    label: http with a function
    config:
      url: "{{env.SERVER}}/app?word={{word | urlencode}}"
      method: PUT
      headers: {Content-Type: application/json}
      body: '{"question": {{prompt | dump}} }'
      transformResponse: "(json, text) => ({ output: json.answers.map((answer) => answer.text).join() })"
  - id: http
    label: http with a file
    config:
      url: "{{env.SERVER}}/app"
      method: GET
      queryParams: {question: "{{word}}"}
      transformResponse: file://response.js
  - id: file://provider.py
    config: {suffix: "!"}
tests:
  - vars: {word: hello}
    assert: [{type: icontains, value: hello}]
  - vars: {word: "a \"quoted\" wörd\non two lines"}
    assert: [{type: contains, value: QUOTED}]
  - description: cheap enough
    vars: {word: cheap}
    providers: ["openai:gpt-4o-mini", "anthropic:messages:claude-sonnet-4-5"]
    assert: [{type: cost, threshold: 0.00001}, {type: finish-reason, value: stop}]
  - description: too slow
    vars: {word: slow}
    providers: [tuned, http with a path]
    assert: [{type: latency, threshold: 100}]
  - description: an unknown cost
    vars: {word: priceless}
    providers: [http with a path]
    assert: [{type: cost, threshold: 1}]
