# A window of recent turns. Older turns are dropped first; then the window's reasoning is summarized,
# and its results are condensed. It keeps more recent detail than the default, and saves less.
#   orkas-gateway serve --config config/classic.yaml
providers:
  anthropic: { preset: anthropic }
  openai: { preset: openai }
routes:
  - model: "claude-*"
    targets: [anthropic]
    context: &context
      budget: 12000
      compact_interval: 14
      stages: [drop, summarize, condense]
      keep_turns: 6
  - model: "*"
    targets: [openai]
    context: *context
