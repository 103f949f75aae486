# Serves Anthropic and OpenAI with the client's own key, and compresses a history once it passes 12,000 tokens.
#   orkas-gateway serve --config config/default.yaml
# Add `--upstream URL` for another provider. docs/compression.md explains each setting.
providers:
  anthropic: { preset: anthropic }
  openai: { preset: openai }
routes:
  - model: "claude-*"
    targets: [anthropic]
    context: &context
      budget: 12000
      # Each compaction breaks the prompt cache, so a request passes its budget rather than have one sooner.
      compact_interval: 14
      stages: [condense, summarize, drop]
      # `observe` changes nothing, and reports at /metrics what would be saved.
      mode: enforce
  - model: "*"
    targets: [openai]
    context: *context
