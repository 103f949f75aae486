# How each family of models is counted, which settings it accepts, and what its vendor charges for hosted tools.
# `family.rs` says how names are matched.
#
# A model belongs to the first family that matches it, then to the first of that family's variants, and so on.
# A variant inherits what it leaves out. A family's own facts are those of its newest models, so they are the default
# for a model that no variant lists. A model of no family has the defaults of `Counting` and `Accepts`.

- names: [gpt-oss]
  counting: &gpt-4o { exact: true, tools: types }
  accepts: { reasoning_effort: always }
- names: [gpt-4o, gpt-4.1, gpt-4.5, chatgpt-4o, gpt-audio]
  counting: *gpt-4o
  # A container is priced for 1 GB and one session of 20 minutes.
  tool_prices: &openai { web_search: 0.01, web_search_preview: 0.025, file_search: 0.0025, code_interpreter: 0.03, shell: 0.03 }
  variants:
    - names: [gpt-4o-mini]
      images: { tiles: { base: 2833, each: 5667 } }
    - names: [gpt-4.1-mini]
      images: &mini { patches: { max: 1536, percent: 162 } }
    - names: [gpt-4.1-nano]
      images: &nano { patches: { max: 1536, percent: 246 } }
- names: [gpt-4, "gpt-4.#", gpt-3.5, gpt-35, text-embedding-3, text-embedding-ada]
  counting: { encoding: cl100k_base, exact: true, tools: types }
  tool_prices: *openai
- names: [chat-latest]
  counting: &gpt-5 { exact: true, tools: types_and_instructions }
  tool_prices: &reasoning { web_search: 0.01, web_search_preview: 0.01, file_search: 0.0025, code_interpreter: 0.03, shell: 0.03 }
- names: ["gpt-#"]
  counting: *gpt-5
  images: { patches: { max: 30000, percent: 120 } }
  accepts: { reasoning_effort: without_tools, sampling: false }
  tool_prices: *reasoning
  variants:
    - names: ["*chat"]
      images: &gpt-5-images { tiles: { base: 70, each: 140 } }
      accepts: { reasoning_effort: never, sampling: true }
    - names: [gpt-5, gpt-5.1, gpt-5.2, gpt-5.3]
      images: { patches: { max: 1536, percent: 120 } }
      accepts: { reasoning_effort: always }
      variants:
        - { names: ["*mini"], images: *mini }
        - { names: ["*nano"], images: *nano }
        - { names: [gpt-5, gpt-5.1], images: *gpt-5-images }
    - names: [gpt-5.4, gpt-5.5]
      images: { patches: { max: 10000, percent: 120 } }
      variants:
        - { names: ["*mini"], images: *mini }
        - { names: ["*nano"], images: *nano }
- names: [o1, o3, o4]
  counting: *gpt-4o
  images: { tiles: { base: 75, each: 150 } }
  accepts: { reasoning_effort: always, sampling: false }
  tool_prices: *reasoning
  variants:
    - names: [o4-mini]
      images: { patches: { max: 1536, percent: 172 } }

- names: [gemini]
  images: { tiles: { base: 1120, each: 0 } }
  accepts: { reasoning_effort: always, signs_tool_calls: true }
  variants:
    - names: [gemini-2.5]
      images: &gemini-2 { tiles: { base: 258, each: 258 } }
      accepts: { signs_tool_calls: false }
    - names: [gemini-1.0, gemini-1.5, gemini-2.0]
      images: *gemini-2
      accepts: { reasoning_effort: never, signs_tool_calls: false }

- names: [grok]
  tool_prices: { web_search: 0.005, x_search: 0.005, code_interpreter: 0.005, code_execution: 0.005, file_search: 0.0025 }

- names: ["*claude"]
  counting: { surplus: 50, tools: { json_after: 400 } }
  images: { area: { max: 4784 } }
  # Code execution is priced for its minimum of five minutes, at $0.05 an hour.
  tool_prices: { web_search: 0.01, code_execution: 0.0042 }
  accepts: { thinking: adaptive, thinks_by_default: true, xhigh_effort: true, sampling: false, binds_thinking: true }
  variants:
    - names: ["*4-7", "*4-8"]
      counting: { surplus: 50, tools: { json_after: 290 } }
      accepts: { thinks_by_default: false, binds_thinking: false }
    - names: ["*claude-4", "*opus-4", "*sonnet-4", "*4-0", "*4-1", "*4-5", "*4-6", "*claude-3", "*claude-3-#", "*claude-2", "*claude-2-#"]
      counting: { surplus: 15, tools: { json_after: 495 } }
      images: { area: { max: 1600 } }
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
