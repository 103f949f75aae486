# How each family of models is counted, and which settings it accepts. `family.rs` says how names are matched.
#
# A model belongs to the first family that matches it, then to the first of that family's variants, and so on.
# A variant inherits what it leaves out. A family's own facts are those of its newest models, so they are the default
# for a model that no variant lists. A model of no family has the defaults of `Counting` and `Accepts`.

- names: [gpt-oss]
  counting: &gpt-4o { exact: true, tools: types }
  accepts: { reasoning_effort: always }
- names: [gpt-4o, gpt-4.1, gpt-4.5, chatgpt-4o, gpt-audio]
  counting: *gpt-4o
- names: [gpt-4, "gpt-4.#", gpt-3.5, gpt-35, text-embedding-3, text-embedding-ada]
  counting: { encoding: cl100k_base, exact: true, tools: types }
- names: [chat-latest]
  counting: &gpt-5 { exact: true, tools: types_and_instructions }
- names: ["gpt-#"]
  counting: *gpt-5
  accepts: { reasoning_effort: without_tools, sampling: false }
  variants:
    - names: ["*chat"]
      accepts: { reasoning_effort: never, sampling: true }
    - names: [gpt-5, gpt-5.1, gpt-5.2, gpt-5.3]
      accepts: { reasoning_effort: always }
- names: [o1, o3, o4]
  counting: *gpt-4o
  accepts: { reasoning_effort: always, sampling: false }

- names: [gemini]
  accepts: { reasoning_effort: always, signs_tool_calls: true }
  variants:
    - names: [gemini-2.5]
      accepts: { signs_tool_calls: false }
    - names: [gemini-1.0, gemini-1.5, gemini-2.0]
      accepts: { reasoning_effort: never, signs_tool_calls: false }

- names: ["*claude"]
  counting: { surplus: 50, tools: { json_after: 400 }, max_image_tokens: 4784 }
  accepts: { thinking: adaptive, thinks_by_default: true, xhigh_effort: true, sampling: false, binds_thinking: true }
  variants:
    - names: ["*4-7", "*4-8"]
      counting: { surplus: 50, tools: { json_after: 290 }, max_image_tokens: 4784 }
      accepts: { thinks_by_default: false, binds_thinking: false }
    - names: ["*claude-4", "*opus-4", "*sonnet-4", "*4-0", "*4-1", "*4-5", "*4-6", "*claude-3", "*claude-3-#", "*claude-2", "*claude-2-#"]
      counting: { surplus: 15, tools: { json_after: 495 } }
      accepts: { thinking: budget, thinks_by_default: false, xhigh_effort: false, sampling: true, binds_thinking: false }
      variants:
        - names: ["*4-6"]
          accepts: { thinking: adaptive }
        - names: ["*claude-3-7"]
          counting: &claude-3 { surplus: 15, tools: { json_after: 290 } }
        - names: ["*claude-3", "*claude-3-#", "*claude-2", "*claude-2-#"]
          counting: *claude-3
          accepts: { thinking: never }
    - names: ["*fable-5", "*mythos-5", "*opus-5", "*sonnet-5"]
      accepts: { binds_thinking: false }
