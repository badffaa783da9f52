# In a file of tests, a value from a file is read differently.
- {description: passed a file is a template, vars: {out: abc}, assert: [{type: equals, value: "file://template.txt"}]}
- {description: failed a file is not trimmed, vars: {out: Paris}, assert: [{type: equals, value: "file://city.txt"}]}
