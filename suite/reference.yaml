# The specially named features of the official conformance suite. src/reference.rs explains the
# fields and the patterns; "" matches any string. Without `revisions`, from 2025-11-25 on.

- method: tools/call
  params: {name: test_simple_text, arguments: {}}
  purpose: return text
  reply: {result: {content: [{type: text}]}}

- method: tools/call
  params: {name: test_image_content, arguments: {}}
  purpose: return an image
  reply: {result: {content: [{type: image}]}}

- method: tools/call
  params: {name: test_audio_content, arguments: {}}
  purpose: return WAV audio
  reply: {result: {content: [{type: audio, mimeType: audio/wav}]}}

- method: tools/call
  params: {name: test_embedded_resource, arguments: {}}
  purpose: embed a resource with its MIME type
  reply: {result: {content: [{type: resource, resource: {mimeType: ""}}]}}

- method: tools/call
  params: {name: test_multiple_content_types, arguments: {}}
  purpose: return text, an image and a resource
  reply: {result: {content: [{type: text}, {type: image}, {type: resource}]}}

- method: tools/call
  params: {name: test_error_handling, arguments: {}}
  purpose: fail with isError and a message
  reply: {result: {isError: true, content: [{type: text}]}}

- method: tools/call
  params: {name: test_tool_with_progress, arguments: {}}
  purpose: report progress three times
  progress: 3

- method: tools/call
  params: {name: test_tool_with_logging, arguments: {}}
  revisions: "2025-11-25"
  purpose: log three messages
  logs: 3

- method: tools/call
  params: {name: test_sampling, arguments: {prompt: Name a colour.}}
  revisions: "2025-11-25"
  purpose: ask for sampling
  asks: [[{method: sampling/createMessage}]]
  reply: {result: {content: [{}]}}

- method: tools/call
  params: {name: test_elicitation, arguments: {message: Who are you?}}
  revisions: "2025-11-25"
  purpose: ask for a form
  asks: [[{method: elicitation/create}]]
  reply: {result: {content: [{}]}}

- method: tools/call
  params: {name: test_elicitation_sep1034_defaults, arguments: {}}
  revisions: "2025-11-25"
  purpose: ask for a form with a default of each type
  asks:
    - - params:
          requestedSchema:
            properties:
              name: {type: string, default: John Doe}
              age: {type: integer, default: 30}
              score: {type: number, default: 95.5}
              status: {type: string, enum: [active], default: active}
              verified: {type: boolean, default: true}

- method: tools/call
  params: {name: test_elicitation_sep1330_enums, arguments: {}}
  revisions: "2025-11-25"
  purpose: ask for a form with each kind of choice
  asks:
    - - params:
          requestedSchema:
            properties:
              untitledSingle: {type: string, enum: [""]}
              titledSingle: {type: string, oneOf: [{const: "", title: ""}]}
              legacyEnum: {type: string, enum: [""], enumNames: [""]}
              untitledMulti: {type: array, items: {type: string, enum: [""]}}
              titledMulti: {type: array, items: {anyOf: [{const: "", title: ""}]}}

- method: tools/call
  params: {name: test_input_required_result_elicitation, arguments: {}}
  revisions: "2026-07-28.."
  purpose: ask for a form, and then finish
  asks: [[{method: elicitation/create}]]
  reply: {result: {content: [{}]}}

- method: tools/call
  params: {name: test_input_required_result_sampling, arguments: {}}
  revisions: "2026-07-28.."
  purpose: ask for sampling, and then finish
  asks: [[{method: sampling/createMessage}]]
  reply: {result: {resultType: complete}}

- method: tools/call
  params: {name: test_input_required_result_list_roots, arguments: {}}
  revisions: "2026-07-28.."
  purpose: ask for roots, and then finish
  asks: [[{method: roots/list}]]
  reply: {result: {resultType: complete}}

- method: tools/call
  params: {name: test_input_required_result_request_state, arguments: {}}
  revisions: "2026-07-28.."
  purpose: issue a state, and finish when it comes back
  asks: [[{}]]
  stateful: true
  reply: {result: {content: [{text: state-ok}]}}

- method: tools/call
  params: {name: test_input_required_result_multiple_inputs, arguments: {}}
  revisions: "2026-07-28.."
  purpose: ask for a form, sampling and roots at once
  asks: [[{method: elicitation/create}, {method: sampling/createMessage}, {method: roots/list}]]
  stateful: true
  reply: {result: {resultType: complete}}

- method: tools/call
  params: {name: test_input_required_result_multi_round, arguments: {}}
  revisions: "2026-07-28.."
  purpose: ask twice, each time with a new state
  asks: [[{}], [{}]]
  stateful: true
  reply: {result: {resultType: complete}}

- method: tools/call
  params: {name: test_input_required_result_tampered_state, arguments: {}}
  revisions: "2026-07-28.."
  purpose: issue a protected state
  asks: [[]]
  stateful: true

- method: tools/call
  params: {name: test_input_required_result_capabilities, arguments: {}}
  revisions: "2026-07-28.."
  purpose: ask only for what the client offers
  capabilities: {sampling: {}}
  asks: [[]]

- method: tools/call
  params: {name: test_missing_capability, arguments: {}}
  revisions: "2026-07-28.."
  purpose: be refused to a client without sampling
  capabilities: {}
  reply: {error: {code: -32021, data: {requiredCapabilities: {sampling: {}}}}}

- method: tools/call
  params: {name: test_trigger_tool_change, arguments: {}}
  revisions: "2026-07-28.."
  purpose: change the list of tools
  changes: tools

- method: tools/call
  params: {name: test_trigger_prompt_change, arguments: {}}
  revisions: "2026-07-28.."
  purpose: change the list of prompts
  changes: prompts

- method: prompts/get
  params: {name: test_simple_prompt, arguments: {}}
  purpose: return a message
  reply: {result: {messages: [{}]}}

- method: prompts/get
  params: {name: test_prompt_with_arguments, arguments: {arg1: first-value, arg2: second-value}}
  purpose: repeat both arguments
  reply: {result: {messages: [{content: {text: first-value}}, {content: {text: second-value}}]}}

- method: prompts/get
  params: {name: test_prompt_with_embedded_resource, arguments: {resourceUri: "test://example-resource"}}
  purpose: embed a resource
  reply: {result: {messages: [{content: {type: resource}}]}}

- method: prompts/get
  params: {name: test_prompt_with_image, arguments: {}}
  purpose: return an image
  reply: {result: {messages: [{content: {type: image}}]}}

- method: prompts/get
  params: {name: test_input_required_result_prompt, arguments: {}}
  revisions: "2026-07-28.."
  purpose: ask for a form, and then return messages
  asks: [[{}]]
  reply: {result: {messages: []}}

- method: resources/read
  params: {uri: "test://static-text"}
  purpose: be text with a MIME type
  reply: {result: {contents: [{mimeType: "", text: ""}]}}

- method: resources/read
  params: {uri: "test://static-binary"}
  purpose: be a blob with a MIME type
  reply: {result: {contents: [{mimeType: "", blob: ""}]}}

- method: resources/read
  params: {uri: "test://template/123/data"}
  purpose: repeat the id from its URI
  reply: {result: {contents: [{text: "123"}]}}
