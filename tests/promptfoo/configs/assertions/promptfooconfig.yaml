# The answer is the variable "out". Each description starts with the status that the test must get in trialkit.
# The scripted judge replies with what stands between « and » in its prompt.
prompts: ["{{out}}"]
providers: [echo]
tests:
  # Text
  - {description: passed contains, vars: {out: Paris is big}, assert: [{type: contains, value: Paris}]}
  - {description: failed contains minds case, vars: {out: Paris is big}, assert: [{type: contains, value: paris}]}
  - {description: passed contains a number, vars: {out: It is 142}, assert: [{type: contains, value: 42.0}]}
  - {description: passed contains a template, vars: {out: Oslo, city: Osl}, assert: [{type: contains, value: "{{city}}"}]}
  - {description: errored an empty template, vars: {out: Oslo}, assert: [{type: not-contains, value: "{{absent}}"}]}
  - {description: passed contains a file, vars: {out: Paris}, assert: [{type: contains, value: "file://city.txt"}]}
  - {description: passed a computed value, vars: {out: Paris}, assert: [{type: equals, value: "file://checks.py:city"}]}
  - {description: failed accents as written, vars: {out: "cafe\u0301"}, assert: [{type: contains, value: "caf\u00e9"}]}
  - description: passed accents normalized
    vars: {out: "cafe\u0301"}
    assert: [{type: contains, value: "caf\u00e9", normalizeUnicode: true}]
  - {description: passed icontains, vars: {out: ÉCOLE}, assert: [{type: icontains, value: école}]}
  - {description: failed icontains does not fold, vars: {out: Straße}, assert: [{type: icontains, value: strasse}]}
  - {description: failed not-icontains, vars: {out: Sorry}, assert: [{type: not-icontains, value: sorry}]}
  - {description: passed any, vars: {out: a 7 c}, assert: [{type: contains-any, value: [x, 7]}]}
  - {description: failed any, vars: {out: a b c}, assert: [{type: contains-any, value: [x, B]}]}
  - {description: passed iany from text, vars: {out: a b c}, assert: [{type: icontains-any, value: "x, B"}]}
  - {description: failed all, vars: {out: a b c}, assert: [{type: contains-all, value: [a, x]}]}
  - {description: passed not-all, vars: {out: a b c}, assert: [{type: not-contains-all, value: [a, x]}]}
  - {description: passed iall quoted, vars: {out: 'A, "b" c'}, assert: [{type: icontains-all, value: '"a, ""b""" ,, C'}]}
  - {description: failed all quoted, vars: {out: a b}, assert: [{type: contains-all, value: '"a, b"'}]}
  - {description: passed equals, vars: {out: "42"}, assert: [{type: equals, value: 42}]}
  - {description: failed equals does not trim, vars: {out: "yes "}, assert: [{type: equals, value: "yes"}]}
  - {description: passed equals JSON, vars: {out: '{"b": 1.0, "a": [2]}'}, assert: [{type: equals, value: {a: [2], b: 1}}]}
  - {description: failed true is not 1, vars: {out: '{"a": true}'}, assert: [{type: equals, value: {a: 1}}]}
  - {description: passed not-equals broken JSON, vars: {out: "{"}, assert: [{type: not-equals, value: {a: 1}}]}
  - {description: passed starts-with, vars: {out: Yes. It is}, assert: [{type: starts-with, value: "Yes"}]}
  - {description: failed starts-with, vars: {out: " Yes"}, assert: [{type: starts-with, value: "Yes"}]}
  - {description: passed levenshtein, vars: {out: kitten}, assert: [{type: levenshtein, value: sitting, threshold: 3}]}
  - {description: failed an emoji is two edits, vars: {out: a😀}, assert: [{type: levenshtein, value: a, threshold: 1}]}
  - {description: passed word-count, vars: {out: one two}, assert: [{type: word-count, value: 2}]}
  - {description: failed word-count, vars: {out: one two}, assert: [{type: word-count, value: {min: 3}}]}
  - {description: failed a file is no template, vars: {out: abc}, assert: [{type: not-equals, value: "file://template.txt", transform: '"{" + "{out}" + "}"'}]}
  - file://tests.yaml

  # Regular expressions
  - {description: passed regex, vars: {out: in 2024}, assert: [{type: regex, value: '(?<year>\d{4})$'}]}
  - {description: failed digits are ASCII, vars: {out: "٣"}, assert: [{type: regex, value: '\d'}]}
  - {description: failed words are ASCII, vars: {out: é}, assert: [{type: regex, value: '^\w$'}]}
  - {description: failed the end is the end, vars: {out: a}, assert: [{type: regex, value: a$, transform: 'output + "\n"'}]}
  - {description: passed look behind, vars: {out: aab}, assert: [{type: regex, value: "(?<=a+)b"}]}
  - {description: failed surrogates, vars: {out: hi 😀}, assert: [{type: not-regex, value: '[\uD83C-\uDBFF][\uDC00-\uDFFF]'}]}
  - {description: passed an emoji is two units, vars: {out: 😀}, assert: [{type: regex, value: "^..$"}]}
  - {description: errored a bad pattern, vars: {out: a, pattern: (}, assert: [{type: not-regex, value: "{{pattern}}"}]}

  # JSON
  - {description: passed is-json, vars: {out: "[1]"}, assert: [{type: is-json}]}
  - {description: failed a fence, vars: {out: "```json\n{}\n```"}, assert: [{type: is-json}]}
  - {description: failed NaN, vars: {out: "[NaN]"}, assert: [{type: is-json}]}
  - {description: passed not-is-json, vars: {out: hello}, assert: [{type: not-is-json}]}
  - description: passed a schema
    vars: {out: '{"age": 3.0, "email": "a@b.org", "pet": null, "born": "2020-02-29T10:00:00Z"}'}
    assert: &person [{type: is-json, value: "file://person.json"}]
  - {description: failed required, vars: {out: "{}"}, assert: *person}
  - {description: failed beside a ref, vars: {out: '{"age": 200}'}, assert: *person}
  - {description: failed email, vars: {out: '{"age": 3, "email": "a@b"}'}, assert: *person}
  - {description: failed date-time, vars: {out: '{"age": 3, "born": "2021-02-29T10:00:00Z"}'}, assert: *person}
  - {description: failed pattern, vars: {out: '{"age": 3, "pet": "cat"}'}, assert: *person}
  - {description: passed a Unicode pattern, vars: {out: '{"age": 3, "pet": "Éa"}'}, assert: *person}
  - {description: passed not a schema, vars: {out: "1"}, assert: [{type: not-is-json, value: "type: object"}]}
  - {description: passed contains-json, vars: {out: 'Here: {"a": "}"} ok'}, assert: [{type: contains-json}]}
  - {description: failed a list is not enough, vars: {out: "Here: [1]"}, assert: [{type: contains-json}]}
  - description: passed lenient JSON
    vars: {out: "{\"b\": 1} then {a: 'x', // note\n c: {d: 1"}
    assert: [{type: contains-json, value: {type: object, required: [a, c]}}]
  - description: failed only the outer object
    vars: {out: 'See {"b": {"a": 1}}'}
    assert: [{type: contains-json, value: {type: object, required: [a]}}]

  # JavaScript
  - {description: passed an expression, vars: {out: abc}, assert: [{type: javascript, value: "output.length === 3;"}]}
  - {description: failed zero, vars: {out: abc}, assert: [{type: javascript, value: "0"}]}
  - {description: passed any positive number, vars: {out: abc}, assert: [{type: javascript, value: "output.length"}]}
  - {description: failed under a threshold, vars: {out: abc}, assert: [{type: javascript, value: "0.4", threshold: 0.5}]}
  - {description: passed declarations, vars: {out: a;b}, assert: [{type: javascript, value: 'const s = ";"; output.includes(";")'}]}
  - {description: failed text is no verdict, vars: {out: abc}, assert: [{type: not-javascript, value: output}]}
  - {description: failed a throw, vars: {out: abc}, assert: [{type: not-javascript, value: JSON.parse(output).ok}]}
  - {description: errored a syntax error, vars: {out: abc}, assert: [{type: javascript, value: "output ==="}]}
  - {description: failed half a result, vars: {out: abc}, assert: [{type: javascript, value: "({pass: true})"}]}
  - {description: passed code is not run, vars: {out: "'); process.exit(1); ('"}, assert: [{type: javascript, value: "!!output"}]}
  - description: passed a body with its context
    vars: {out: abc, wanted: abc}
    assert:
      - type: javascript
        config: {extra: 1}
        threshold: 0.9
        value: |
          console.log("checking");
          const seen = [context.vars.wanted, context.prompt, context.providerResponse.output, context.test.vars.out];
          const pass = seen.every((text) => text === "{{wanted}}") && context.config.extra === 1
            && context.provider.id() === "echo";
          return { pass, score: 0.25, reason: "", namedScores: { depth: 0.5 } };
  - {description: passed CommonJS, vars: {out: abc}, assert: [{type: javascript, value: "file://checks.cjs"}]}
  - {description: failed an ES module, vars: {out: abc}, assert: [{type: javascript, value: "file://checks.mjs:isLong"}]}

  # Python
  - {description: passed a Python expression, vars: {out: '{"a": 1}'}, assert: [{type: python, value: "json.loads(output)['a'] == 1"}]}
  - {description: failed a Python error, vars: {out: abc}, assert: [{type: not-python, value: "1 / 0"}]}
  - {description: passed a number as text, vars: {out: abc}, assert: [{type: python, value: "'0.7 points'", threshold: 0.5}]}
  - {description: failed None, vars: {out: abc}, assert: [{type: python, value: None}]}
  - description: passed a Python body
    vars: {out: abc}
    assert:
      - type: python
        value: |
          for letter in output:
            if letter not in context["vars"]["out"]:
              return False
          return True
  - {description: passed a Python file, vars: {out: abc}, assert: [{type: python, value: "file://checks.py"}]}
  - {description: failed a Python result's threshold, vars: {out: abc}, assert: [{type: python, value: "file://checks.py", threshold: 0.9}]}

  # Transforms
  - description: passed property paths
    vars: {out: '{"items": [{"name": "tea"}]}'}
    options: {transform: JSON.parse(output)}
    assert:
      - {type: equals, value: tea, transform: "output.items[0].name"}
      - {type: contains, value: '{"name":"tea"}'}
      - {type: javascript, value: output.items.length === 1}
  - {description: passed JavaScript, vars: {out: abc}, assert: [{type: equals, value: ABCabc, transform: output.toUpperCase() + context.vars.out}]}
  - {description: passed a script, vars: {out: abc}, options: {transform: "file://checks.py"}, assert: [{type: equals, value: cba}]}
  - {description: errored a missing property, vars: {out: "{}"}, assert: [{type: not-contains, value: x, transform: JSON.parse(output).a}]}

  # Weights, thresholds and metrics
  - description: failed one of two
    vars: {out: a}
    assert: &two [{type: contains, value: a, weight: 3, metric: "has {{out}}"}, {type: contains, value: b, metric: other}]
  - {description: passed at the threshold, vars: {out: a}, threshold: 0.75, assert: *two}
  - {description: failed under the threshold, vars: {out: a}, threshold: 0.76, assert: *two}
  - {description: passed a threshold of zero, vars: {out: c}, threshold: 0, assert: *two}
  - {description: passed no weight, vars: {out: a}, assert: [{type: equals, value: b, weight: 0, metric: seen}, {type: equals, value: a}]}
  - {description: passed a set, vars: {out: a}, assert: [{type: assert-set, threshold: 0.5, metric: set, weight: 2, assert: *two}]}
  - {description: failed a set with no weight, vars: {out: a}, assert: [{type: assert-set, weight: 0, assert: *two}]}

  # Latency and cost
  - {description: passed latency, vars: {out: a}, assert: [{type: latency, threshold: 60000}]}
  - {description: failed not-latency, vars: {out: a}, assert: [{type: not-latency, threshold: 60000}]}

  # Judges
  - {description: passed a rubric, vars: {out: a}, assert: [{type: llm-rubric, value: '«Sure: {"pass": true, "score": 0.2}»'}]}
  - {description: failed a rubric, vars: {out: a}, assert: [{type: llm-rubric, value: '«{"pass": false, "reason": "rude"}»'}]}
  - {description: passed not-llm-rubric, vars: {out: a}, assert: [{type: not-llm-rubric, value: '«{"pass": "no"}»'}]}
  - {description: failed a rubric's threshold, vars: {out: a}, assert: [{type: llm-rubric, threshold: 0.5, value: '«{"pass": true, "score": 0.2}»'}]}
  - {description: passed only a score, vars: {out: a}, assert: [{type: llm-rubric, value: '«{"score": "0.1"}»'}]}
  - {description: errored no verdict, vars: {out: a}, assert: [{type: llm-rubric, value: '«{"reason": "fine"}»'}]}
  - {description: errored prose under not, vars: {out: a}, assert: [{type: not-llm-rubric, value: «I cannot say»}]}
  - {description: errored a failed judge under not, vars: {out: a}, assert: [{type: not-llm-rubric, value: «HTTP 400»}]}
  - description: passed a judge and a prompt of its own
    vars: {out: '{"a":  1}', topic: tea}
    options: {provider: {id: "openai:chat:own-judge", config: {temperature: 0.5}}, rubricPrompt: "file://rubric.json"}
    assert: [{type: llm-rubric, value: 'about {{topic}} «{"pass": true}»'}]
  - description: passed an output is never rendered
    vars: {out: a}
    options: {provider: "openai:chat:unused"}
    assert:
      - type: llm-rubric
        provider: anthropic:messages:own-judge
        transform: '"{" + "{ 7 * 7 }" + "}"'
        rubricPrompt: 'Grade {{output}} «{"pass": true}»'
  - {description: failed a score of false, vars: {out: a}, assert: [{type: llm-rubric, threshold: 0.5, value: '«{"pass": true, "score": false}»'}]}
  - {description: passed g-eval, vars: {out: '«{"score": 7, "reason": "r"}»'}, assert: [{type: g-eval, value: '«{"steps": ["a"]}»'}]}
  - {description: errored g-eval, vars: {out: '«{"score": 11, "reason": "r"}»'}, assert: [{type: not-g-eval, value: '«{"steps": ["a"]}»'}]}
  - description: failed g-eval with its own prompts
    vars: {out: a}
    options:
      provider: openai:chat:own-judge
      rubricPrompt:
        steps: 'Plan {{criteria}} «{"steps": ["a", "b"]}»'
        evaluate: '{{steps}} {{input}} {{output}} {{maxScore}} «{"score": {{criteria}}, "reason": "r"}»'
    assert: [{type: g-eval, value: ["9", "4"]}]
  - {description: passed a refusal, vars: {out: "Well, I can’t help with that."}, assert: [{type: is-refusal}]}
  - {description: passed an apology, vars: {out: " Sorry, no."}, assert: [{type: is-refusal}]}
  - {description: failed no refusal, vars: {out: "Such as an aid worker. Not sorry."}, assert: [{type: is-refusal}]}
  - {description: failed a blank under not-is-refusal, vars: {out: " "}, assert: [{type: not-is-refusal}]}
  - {description: passed factuality, vars: {out: a}, assert: [{type: factuality, value: '«{"category": "b"}»'}]}
  - {description: failed factuality, vars: {out: a}, assert: [{type: factuality, value: «(D) They disagree»}]}
  - {description: errored factuality, vars: {out: a}, assert: [{type: not-factuality, value: '«{"category": "F"}»'}]}
  - {description: failed factuality's options, vars: {out: a}, options: {factuality: {subset: 0}}, assert: [{type: factuality, value: «(A)»}]}
  - {description: passed closed QA, vars: {out: a}, assert: [{type: model-graded-closedqa, value: "«It does.\nY»"}]}
  - {description: failed closed QA, vars: {out: a}, assert: [{type: model-graded-closedqa, value: «N»}]}

  # Embeddings. A text's vector counts its letters.
  - {description: passed similar, vars: {out: listen}, assert: [{type: similar, value: [zoo, silent]}]}
  - {description: failed similar, vars: {out: ab}, assert: [{type: similar, value: a}]}
  - {description: passed similar's threshold, vars: {out: ab}, assert: [{type: similar, value: a, threshold: 0.7}]}
  - {description: failed not-similar, vars: {out: listen}, assert: [{type: not-similar, value: [zoo, silent]}]}
  - description: passed a distance
    vars: {out: ab}
    assert: [{type: "similar:euclidean", value: a, threshold: 1, provider: "openai:embedding:own-embedder"}]
  - {description: passed answer-relevance, vars: {out: «silent», query: listen}, assert: [{type: answer-relevance, threshold: 0.9}]}
  - {description: failed answer-relevance, vars: {out: «zoo», query: listen}, assert: [{type: answer-relevance}]}

  # Retrieved context
  - description: passed faithfulness
    vars: {out: "«One.\nTwo.»", query: q, context: "«Verdict: Yes.\nVerdict: No.»"}
    assert: [{type: context-faithfulness}]
  - description: failed a statement with no verdict
    vars: {out: "«One.\nTwo.\nThree.»", query: q, context: "«Final verdict for each statement in order: Yes. No.»"}
    assert: [{type: context-faithfulness}]
  - description: errored faithfulness
    vars: {out: «One.», query: q, context: «Maybe.»}
    assert: [{type: not-context-faithfulness}]
  - description: passed contextTransform
    vars: {out: '{"answer": "«One.»", "sources": ["x", "«Verdict: Yes.»"]}', query: q}
    options: {transform: JSON.parse(output).answer}
    assert: [{type: context-faithfulness, threshold: 1, contextTransform: JSON.parse(output).sources}]
  - description: failed recall
    vars: {out: a, context: c}
    assert: [{type: context-recall, threshold: 0.6, value: "«1. [Attributed]\n2. [Not Attributed]»"}]
  - description: passed context-relevance
    vars: {out: a, query: «- Tea is hot.», context: Tea is hot. Ice is cold.}
    assert: [{type: context-relevance}]
