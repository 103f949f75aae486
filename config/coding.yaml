# For coding agents, whose prompt and tools are large, and which edit files that they read some turns ago.
#   orkas-gateway serve --config config/coding.yaml
providers:
  openai: { base_url: "https://api.openai.com/v1" }
routes:
  - model: "*"
    targets: [openai]
    context:
      budget: 74000
      compact_to: 0.4
      compact_interval: 14
      # The longest file that Claude Code reads at once fits. A runaway log is cut before it is ever paid for.
      result_cap: 40000
    timeouts: { first_byte: 5m, idle: 5m }
