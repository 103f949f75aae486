# For coding agents, whose prompt and tools are large, and which edit files that they read some turns ago.
#   orkas-gateway serve --config config/coding.yaml
providers:
  anthropic: { preset: anthropic }
  openai: { preset: openai }
routes:
  - model: "claude-*"
    targets: [anthropic]
    context: &context
      budget: 74000
      compact_to: 0.4
      compact_interval: 14
      # The longest file that Claude Code reads at once fits. A runaway log is cut before it is ever paid for.
      result_cap: 40000
    timeouts: &timeouts { first_byte: 5m, idle: 5m }
  - model: "*"
    targets: [openai]
    context: *context
    timeouts: *timeouts
