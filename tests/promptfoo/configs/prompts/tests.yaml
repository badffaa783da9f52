- vars: {topic: cocoa, id: cocoa}
  assert: [{type: contains, value: COCOA}]
